"""What an interrupted simulation has done, kept in the cache until the whole of it is over."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from matexplore.errors import InputError
from matexplore.expansion.model import ClusterExpansion
from matexplore.files import cache_folder, replacing


class Checkpoints:
    """Arrays by name. They are found again only by the same code, model and `settings`.

    A disk fault costs time, and nothing else.
    """

    def __init__(self, model: ClusterExpansion, settings: object) -> None:
        lattice, digest = model.space.lattice, hashlib.sha256()
        digest.update(repr((settings, lattice.species, model.space.ewald)).encode())
        arrays = (
            lattice.cell,
            lattice.positions,
            model.result.eci.numpy(),
            model.result.root.numpy(),
        )
        for array in (*arrays, *model.space.blocks):
            digest.update(array.tobytes())
        for source in sorted(Path(__file__).parent.rglob("*.py")):
            digest.update(source.read_bytes())
        folder = cache_folder("simulations")
        self._folder = folder and folder / digest.hexdigest()[:32]

    def recall(self, name: object) -> dict[str, np.ndarray] | None:
        if self._folder:
            with (
                suppress(OSError, ValueError, BadZipFile),
                np.load(self._folder / f"{name}.npz") as held,
            ):
                return dict(held)
        return None

    def keep(self, name: object, arrays: dict[str, Any]) -> None:
        if self._folder:
            with suppress(OSError, InputError):
                self._folder.mkdir(exist_ok=True)
                with replacing(self._folder / f"{name}.npz") as scratch, scratch.open("wb") as file:
                    np.savez(file, **arrays)

    def forget(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
