"""The finished runs of a backtest, kept on disk until the last one is done."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from matexplore.errors import InputError
from matexplore.files import cache_folder, replacing
from matexplore.pool.pool import Pool


class FinishedRuns:
    """A run's picks are found again only by the same code, pool and `settings`.

    A disk fault costs time, and nothing else.
    """

    def __init__(self, pool: Pool, settings: object, is_kept: bool) -> None:
        self._folder, self._used = cache_folder("backtests") if is_kept else None, set[Path]()
        self._digest = hashlib.sha256(
            repr((settings, pool.ids, list(pool.blocks), pool.columns, pool.formulas)).encode()
        )
        for block in pool.blocks.values():
            self._digest.update(block.values.tobytes())
        package = Path(__file__).parents[1]
        for source in sorted(package.rglob("*.py")):
            self._digest.update(source.read_bytes())

    def recall(self, run: object) -> list[tuple[str, str]] | None:
        with suppress(OSError, ValueError):
            if path := self._path(run):
                return [(name, asked) for name, asked in json.loads(path.read_bytes())]
        return None

    def keep(self, run: object, picks: list[tuple[str, str]]) -> None:
        with suppress(OSError, InputError):
            if path := self._path(run):
                with replacing(path) as scratch:
                    scratch.write_text(json.dumps(picks))

    def forget(self) -> None:
        with suppress(OSError):
            for path in self._used:
                path.unlink(missing_ok=True)

    def _path(self, run: object) -> Path | None:
        if self._folder is None:
            return None
        digest = self._digest.copy()
        digest.update(repr(run).encode())
        self._used.add(path := self._folder / f"{digest.hexdigest()}.json")
        return path
