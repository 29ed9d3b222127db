"""safetensors files that say what they hold and in which format version."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from matexplore.errors import InputError, unreadable
from matexplore.files import PathLike

FORMAT_VERSIONS = {"model": 2, "projection": 1, "resume": 2}


def pack(kind: str, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> bytes:
    """The bytes of a file of this `kind`. Equal contents give equal bytes."""
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], **settings}
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()},
        metadata={"matexplore": json.dumps(header, sort_keys=True)},
    )


def unpack(kind: str, content: bytes, origin: object) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and settings in `content`; `origin` names it in errors."""
    foreign = InputError(
        f"{origin}: is not a matexplore {kind} file, or is damaged; check the path"
    )
    try:
        tensors = safetensors.torch.load(content)
        # safetensors reads metadata only from paths. The format begins with a 64-bit
        # little-endian length and that many bytes of JSON.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        settings = json.loads(header["__metadata__"]["matexplore"])
        found, newer = settings["kind"], settings["format_version"] > FORMAT_VERSIONS[kind]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise foreign from error
    if found != kind:
        raise foreign
    if newer:
        raise InputError(f"{origin}: was written by a newer matexplore; upgrade to read it")
    return tensors, settings


def read(kind: str, path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        return unpack(kind, Path(path).read_bytes(), path)
    except OSError as error:
        raise unreadable(path, error) from error


def is_one(path: PathLike) -> bool:
    """Whether the file is safetensors, whatever it is called: JSON begins at its ninth byte."""
    with suppress(OSError), Path(path).open("rb") as stream:
        return stream.read(10)[8:] == b'{"'
    return False
