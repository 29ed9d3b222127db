"""safetensors files that say what they hold and in which format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from matexplore.errors import InputError, unreadable
from matexplore.files import PathLike, head
from matexplore.outputs import Kind

FORMAT_VERSIONS = {"model": 3, "projection": 2, "resume": 3}


def pack(kind: str, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> bytes:
    """The bytes of a file of this `kind`. Equal contents give equal bytes.

    It is marked with the newest format version, unless `settings` holds a `format_version`.
    """
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], **settings}
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()},
        metadata={"matexplore": json.dumps(header, sort_keys=True)},
    )


def unpack(kind: str, content: bytes, origin: object) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and settings in `content`; `origin` names it in errors."""
    wrong_file = InputError(
        f"{origin}: is not a matexplore {kind} file, or is damaged; check the path"
    )
    try:
        tensors = safetensors.torch.load(content)
        settings = _settings(content)
        stored_kind = settings["kind"]
        is_newer = settings["format_version"] > FORMAT_VERSIONS[kind]
    except (SafetensorError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise wrong_file from error
    if stored_kind != kind:
        raise wrong_file
    if is_newer:
        raise InputError(f"{origin}: was written by a newer matexplore; upgrade to read it")
    return tensors, settings


def read(kind: str, path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and settings in a file of this `kind`."""
    try:
        return unpack(kind, Path(path).read_bytes(), path)
    except OSError as error:
        raise unreadable(path, error) from error


def is_safetensors(path: PathLike) -> bool:
    """Whether the file is safetensors, whatever it is called: JSON begins at its ninth byte."""
    return head(Path(path), 10)[8:] == b'{"'


def output(kind: str) -> Kind:
    """What `check_output` and `write_bytes` must know of a file of this `kind`."""
    return Kind(f"a {kind} file", suffixes=(".safetensors",))


def _settings(content: bytes) -> dict[str, Any]:
    # safetensors reads metadata only from paths. The format begins with a 64-bit
    # little-endian length and that many bytes of JSON.
    length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + length])
    return dict(json.loads(header["__metadata__"]["matexplore"]))
