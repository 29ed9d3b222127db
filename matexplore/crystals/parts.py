"""Structure files cut into parts that can be parsed, and cached, one without the others."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import TypeVar

from matexplore.crystals.cells import Cell
from matexplore.crystals.entries import Entry, attempt, refusal
from matexplore.crystals.finding import EXPECTED, StructureFile
from matexplore.crystals.formats import parse

K = TypeVar("K")

FRAMES_PER_PART = 64
_FRAME_START = re.compile(rb"^[ \t]*\d+[ \t]*\r?\n", re.MULTILINE)


@dataclass(frozen=True)
class Part:
    """`fault` says why the file could not be read, if so."""

    content: bytes = b""
    form: str = ""
    fault: str = ""

    def entries(self, convert: Callable[[Cell], K]) -> Iterator[Entry[K]]:
        if self.fault:
            yield Entry(None, self.fault)
            return
        try:
            yield from (converted(entry, convert) for entry in parse(self.content, self.form))
        except Exception as error:  # parsers raise errors of every kind
            yield refusal(error)


def parts_of(file: StructureFile) -> Iterator[Part]:
    """At least one."""
    try:
        if (form := file.format) is None:
            raise ValueError(f"it is not a known structure format; {EXPECTED}")
        content = file.read()
    except Exception as error:  # so do decompressors
        yield Part(fault=refusal(error).note)
        return
    frames = _FRAME_START.finditer(content if form == "extxyz" else b"")
    cuts = [match.start() for match in islice(frames, FRAMES_PER_PART, None, FRAMES_PER_PART)]
    yield from (Part(content[start:end], form) for start, end in pairwise([0, *cuts, len(content)]))


def converted(entry: Entry[Cell], convert: Callable[[Cell], K]) -> Entry[K]:
    if (cell := entry.value) is None:
        return Entry(None, entry.note, entry.number)
    return replace(attempt(lambda: Entry(convert(cell), entry.note)), number=entry.number)
