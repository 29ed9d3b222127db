"""Opening, creating and transacting on a campaign's SQLite database, in a file or in memory."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from importlib import resources
from pathlib import Path

from matexplore.errors import CampaignFileError
from matexplore.files import PathLike, check_output, scratch_beside

APPLICATION_ID = 0x4D415458  # "MATX"
FORMAT_VERSION = 3
_WAIT_SECONDS = 60

_CURES = {
    "SQLITE_BUSY": "another program is writing to it; try again",
    "SQLITE_FULL": "the disk is full; free some space and try again",
    "SQLITE_IOERR": "the disk refused it; check its free space and your quota, and try again",
    "SQLITE_READONLY": "it or its folder is read-only; change the permissions, or work on a copy",
    "SQLITE_NOTADB": "it is not a matexplore campaign; check the path",
    "SQLITE_CORRUPT": "it is damaged; restore it from a backup",
    "SQLITE_CANTOPEN": "it cannot be opened; check the path and its permissions",
}


class Database:
    """A file is held open only during a transaction, so it can be copied at any other time."""

    def __init__(self, path: PathLike | None = None) -> None:
        """Open the campaign at `path`, or start an empty one in memory."""
        self.path = None if path is None else Path(path).absolute()
        self._name = "the campaign" if path is None else str(path)
        if self.path is None:
            self._memory = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
            self._turn = threading.RLock()
            weakref.finalize(self, self._memory.close)
            self._memory.executescript(_script("schema.sql") + _script("schema_3.sql"))
        elif not self.path.is_file():
            raise CampaignFileError(f"{path}: no such file; check the path, or create it with init")

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All of the block takes effect, or none of it."""
        with self._connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise CampaignFileError(f"{self._name}: {_CURES['SQLITE_NOTADB']}")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise CampaignFileError(
                    f"{self._name}: was written by a newer matexplore; upgrade to open it"
                )
            if version < FORMAT_VERSION:
                _migrate(connection, write)
            yield connection

    def copy_to(self, path: PathLike) -> "Database":
        """Write a new file that appears whole or not at all."""
        check_new(path)
        with self._connection() as source, _explained(path), scratch_beside(Path(path)) as scratch:
            with closing(sqlite3.connect(scratch)) as copy:
                source.backup(copy)
            Path(path).touch(exist_ok=False)  # loses to anyone who took the name meanwhile
            scratch.replace(path)
        return Database(path)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with (
            _explained(self._name),
            nullcontext() if self.path else self._turn,
            closing(_connect(self.path)) if self.path else nullcontext(self._memory) as connection,
        ):
            connection.execute("PRAGMA foreign_keys = ON")
            yield connection


def check_new(path: PathLike) -> None:
    if Path(path).exists() or Path(path).is_symlink():
        raise CampaignFileError(f"{path}: already exists and is never overwritten; use a new name")
    check_output(path)


def _migrate(connection: sqlite3.Connection, write: bool) -> None:
    """Versions 1 and 2 lack two tables. A reader gets empty ones, and leaves the file as it is."""
    for statement in _script("schema_3.sql").split(";"):
        connection.execute(statement if write else statement.replace("TABLE", "TEMP TABLE"))
    if write:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _script(name: str) -> str:
    return (resources.files("matexplore.campaign") / name).read_text(encoding="utf-8")


def _connect(path: Path) -> sqlite3.Connection:
    # mode=rw never creates a file, and falls back to reading where it cannot write.
    uri = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, timeout=_WAIT_SECONDS, isolation_level=None)


@contextmanager
def _explained(name: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        family = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        raise CampaignFileError(f"{name}: {_CURES.get(family, error)}") from error
    except OSError as error:
        raise CampaignFileError(f"{name}: cannot be written ({error.strerror})") from error
