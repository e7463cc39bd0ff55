"""PostgreSQL and DuckDB through ADBC: connections, names without passwords, and errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from streamcluster.errors import InputError, StorageError, redact, require

CONNECT_SECONDS = 20  # libpq would otherwise wait for minutes on a host that does not answer
_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(.*)", re.I | re.S)  # SQLAlchemy adds "+driver"
_HOST = r"(?:\[[^]]*\]|[^@/?:,]*+)(?::\d*+)?"
# The login ends at the first "@" after which hosts, a database and settings can follow.
_URL_PARTS = re.compile(
    rf"(?:(.*?)@)??({_HOST}(?:,{_HOST})*(?:/[^?@]*+)?)(?:\?(\w+=[^&]*+(?:&\w+=[^&]*+)*))?", re.S
)
_PAIR = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s\\])*))", re.S)
_SECRET_KEYS = ("password", "sslpassword")


def identifier(*names: str) -> str:
    """Quoted for SQL. Several names are the parts of one, such as a schema and its table."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def database_at(where: Any) -> Database | None:
    """The database that a URL, a libpq connection string or a path names. None for all else."""
    if isinstance(where, Database):
        return where
    if not isinstance(where, str | os.PathLike):
        return None
    text = str(os.fspath(where))
    if url := _URL.fullmatch(text):
        return PostgreSQL.of_url(url[1])
    if re.match(r"\s*\w+\s*=", text) and re.search(r"(^|\s)(dbname|password)\s*=", text):
        return PostgreSQL.of_pairs(text)
    if text.startswith("duckdb://"):
        return DuckDB.of_path(text.removeprefix("duckdb://"))
    if text.lower().endswith((".duckdb", ".ddb")) and "://" not in text:
        return DuckDB.of_path(text)
    return None


@dataclass(frozen=True)
class Database:
    """`name`, which `str` gives too, is safe to show and to store."""

    name: str
    dialect: ClassVar[str]
    _passing: ClassVar[str]  # finds the errors after which a later try may succeed

    def __str__(self) -> str:
        return self.name

    def without_password(self) -> str:
        """What `database_at` takes, with the user and other settings that `name` lacks."""
        return f"{self.dialect}://{self.name}"

    @contextmanager
    def connect(self, doing: str, *, read_only: bool = False) -> Iterator[Any]:
        """An ADBC connection in a transaction, which is rolled back unless it is committed.

        The driver's errors become ours, and begin "Cannot {doing} {name}". A server that is
        away or busy is a `StorageError`. A statement or password that it rejects is an
        `InputError`. With `read_only`, all statements see one snapshot and can change nothing.
        """
        drivers = ("adbc_driver_manager", f"adbc_driver_{self.dialect}")
        require("sql", self, *drivers, doing="Reading" if read_only else "Writing to")
        with self.errors("connect to"):
            connection = self._open(read_only)
        try:
            with self.errors(doing):
                yield connection
        finally:
            with suppress(Exception):  # a lost connection has been reported already
                connection.close()

    @contextmanager
    def errors(self, doing: str, *others: type[Exception]) -> Iterator[None]:
        """Turn the driver's errors, and `others` that Arrow raises on its behalf, into ours."""
        from adbc_driver_manager import Error

        failures: tuple[type[Exception], ...] = (Error, *others)
        try:
            yield
        except InputError, StorageError:
            raise
        except failures as error:
            state = f"SQLSTATE: {getattr(error, 'sqlstate', None)} {error}"
            kind = StorageError if re.search(self._passing, state) else InputError
            raise kind(f"Cannot {doing} {self}: {self._reason(error)}") from None

    def _open(self, read_only: bool) -> Any:
        raise NotImplementedError

    def _reason(self, error: Exception) -> str:
        text = re.sub(r"^[A-Z_]+: |\[libpq\] |Failed to [\w ]+: |ERROR: +", "", str(error))
        text = re.split(r"\n\s*LINE \d+:|\s*Query was:|\.? SQLSTATE:", text)[0]
        return redact(" ".join(text.split()))


@dataclass(frozen=True)
class PostgreSQL(Database):
    address: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    dialect = "postgresql"
    # The classes of SQLSTATE: connection, rollback, resources, locks, shutdown, system.
    _passing = (
        r"^SQLSTATE: (08|40|53|55P03|57|58)|Connection (refused|reset|timed out)|timeout expired"
        r"|could not translate host|unreachable|No route to host|Is the server running"
        r"|server closed the connection|terminating connection|no connection to the server"
        r"|database system is|too many (clients|connections)|connection slots|SSL SYSCALL"
    )

    @classmethod
    def of_url(cls, rest: str) -> PostgreSQL:
        """From what follows "://". People leave "@", "/" and "%" in passwords unescaped."""
        if not (found := _URL_PARTS.fullmatch(rest)):  # libpq would quote it, password and all
            raise InputError(
                "A PostgreSQL URL looks like postgresql://user:password@host:5432/database. "
                "After a ?, write an & in a value as %26."
            )
        login, place, query = found.groups("")
        user, _, password = login.partition(":")
        pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
        pairs += [(key, value) for key, value in [("user", user), ("password", password)] if value]
        settings = {"connect_timeout": _patience()} | {key: unquote(value) for key, value in pairs}
        tail = "&".join(f"{key}={quote(value, safe='')}" for key, value in settings.items())
        secrets = [text for key, text in pairs if key in _SECRET_KEYS]
        secrets += map(unquote, secrets.copy())
        return cls(f"postgresql://{place}", f"postgresql://{place}?{tail}", tuple(secrets))

    @classmethod
    def of_pairs(cls, text: str) -> PostgreSQL:
        """From "host=... dbname=... password=..."."""
        if _PAIR.sub("", text).strip():  # libpq would quote the stray word: half a password
            raise InputError(
                "A PostgreSQL connection string is made of key=value pairs. Put a value that has "
                "spaces in single quotes."
            )
        found = _pairs_in(text)
        host = ":".join(found[key] for key in ("host", "port") if key in found)
        return cls(
            f"postgresql://{host}/{found.get('dbname', '')}",
            f"connect_timeout={_patience()} {text}",
            tuple(found[key] for key in _SECRET_KEYS if key in found),
        )

    def without_password(self) -> str:
        if self.address.startswith("postgresql://"):
            place, _, query = self.address.rpartition("?")
            found = dict(parse_qsl(query))
        else:
            found = _pairs_in(self.address)
            place = f"postgresql:///{quote(found.get('dbname', ''), safe='')}"
        kept = {k: v for k, v in found.items() if not k.endswith(("password", "secret", "_key"))}
        return f"{place}?{urlencode(kept, quote_via=quote)}"

    def _open(self, read_only: bool) -> Any:
        from adbc_driver_postgresql import dbapi

        connection = dbapi.connect(self.address)
        if read_only:
            with connection.cursor() as cursor:
                cursor.adbc_statement.set_sql_query(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                )
                cursor.adbc_statement.execute_update()
        return connection

    def _reason(self, error: Exception) -> str:
        text = super()._reason(error)
        for secret in filter(None, self.secrets):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def _pairs_in(text: str) -> dict[str, str]:
    return {key: re.sub(r"\\(.)", r"\1", a or b) for key, a, b in _PAIR.findall(text)}


def _patience() -> str:
    return os.environ.get("PGCONNECT_TIMEOUT", str(CONNECT_SECONDS))


@dataclass(frozen=True)
class DuckDB(Database):
    """A file, whose absolute path is its `name`."""

    dialect = "duckdb"
    _passing = r"Could not set lock|Conflict|No space left|Permission denied|Out of Memory"

    @classmethod
    def of_path(cls, path: str) -> DuckDB:
        return cls(os.path.abspath(os.path.expanduser(path)))

    def _check_closed(self) -> None:
        """DuckDB's lock stops only other processes, and two writers in one would lose rows."""
        import psutil

        if os.path.realpath(self.name) in {file.path for file in psutil.Process().open_files()}:
            raise InputError(f"This program has {self} open. Close that connection to write to it.")

    def _open(self, read_only: bool) -> Any:
        from adbc_driver_duckdb import driver_path
        from adbc_driver_manager import dbapi

        if read_only and not os.path.isfile(self.name):
            raise InputError(f"There is no DuckDB database at {self}.")
        if not read_only:
            self._check_closed()
        settings = {"path": self.name} | ({"access_mode": "read_only"} if read_only else {})
        return dbapi.connect(driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=settings)
