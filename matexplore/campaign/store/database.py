"""Opening, creating and transacting on a campaign's SQLite database, in a file or in memory."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import resources
from pathlib import Path, PurePath

from matexplore.campaign.store.migrations import FORMAT_VERSION, migrate
from matexplore.errors import CampaignFileError
from matexplore.files import PathLike, replacing
from matexplore.outputs import Kind, check_output

APPLICATION_ID = 0x4D415458  # "MATX"
CAMPAIGN = Kind("a campaign", suffixes=(), is_kept=True)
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
    """A campaign's database. Its file is open only in a transaction, and else can be copied."""

    def __init__(self, path: PathLike | None = None) -> None:
        """Open the campaign at `path`, or start an empty one in memory."""
        self.path = None if path is None else Path(path).absolute()
        self._name = "the campaign" if path is None else str(path)
        if self.path is None:
            self._memory = _connect(":memory:")
            self._memory_lock = threading.RLock()
            weakref.finalize(self, self._memory.close)
            schema = resources.files("matexplore.campaign.store") / "schema.sql"
            self._memory.executescript(schema.read_text(encoding="utf-8"))
        elif not self.path.is_file():
            raise CampaignFileError(f"{path}: no such file; check the path, or create it with init")

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All of the block takes effect, or none of it.

        A writer brings an older file up to date. A reader gets such a copy in memory instead.
        """
        with self._connection() as connection, connection, ExitStack() as stack:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (application_id,) = connection.execute("PRAGMA application_id").fetchone()
            if application_id != APPLICATION_ID:
                raise CampaignFileError(f"{self._name}: {_CURES['SQLITE_NOTADB']}")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise CampaignFileError(
                    f"{self._name}: was written by a newer matexplore; upgrade to open it"
                )
            if version < FORMAT_VERSION:
                if not write:
                    copy = stack.enter_context(closing(sqlite3.connect(":memory:")))
                    connection.backup(copy)
                    connection = copy
                migrate(connection, version)
            yield connection

    def copy_to(self, path: PathLike, force: bool) -> "Database":
        """Write a new file that appears whole or not at all."""
        check_output(path, CAMPAIGN, force=force)
        with self._connection() as source, _explained(path), replacing(path) as scratch:
            with closing(sqlite3.connect(scratch)) as copy:
                source.backup(copy)
            # Without `force`, this fails if anyone has taken the name meanwhile.
            Path(path).resolve().touch(exist_ok=force)
            # SQLite would play an earlier file's journal back into this one.
            Path(f"{Path(path).resolve()}-journal").unlink(missing_ok=True)
        return Database(path)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with _explained(self._name):
            if self.path is None:
                with self._memory_lock:
                    yield self._memory
            else:
                # mode=rw never creates a file, and falls back to reading where it cannot write.
                with closing(_connect(f"{sqlite_uri(self.path)}?mode=rw")) as connection:
                    yield connection


def sqlite_uri(path: PurePath) -> str:
    """Return a path's URI. SQLite refuses a host, so that of a Windows UNC path joins the path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri, uri=True, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


@contextmanager
def _explained(name: object) -> Iterator[None]:
    """Turn an error of SQLite or of the disk into a `CampaignFileError` with its cure."""
    try:
        yield
    except sqlite3.Error as error:
        words = getattr(error, "sqlite_errorname", "").split("_")
        family = "_".join(words[:2])  # SQLITE_IOERR_WRITE is of the family SQLITE_IOERR
        raise CampaignFileError(f"{name}: {_CURES.get(family, error)}") from error
    except OSError as error:
        raise CampaignFileError(f"{name}: cannot be written ({error.strerror})") from error
