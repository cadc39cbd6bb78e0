"""Open a database's table from its URL, only for reading, and keep its password out of messages."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, unquote_plus, urlsplit

from weightkinds.display import printable, quote, suggestion
from weightkinds.errors import InvalidOption, UnreadableFile, Unsupported, WeightKindsError
from weightkinds.extras import require

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+"  # One letter would be a drive on Windows.
_URL = re.compile(rf"({_SCHEME})://(.*)", re.DOTALL)
# A password follows the user's name, or is a parameter. It may hold any character, even an @.
# One slash is enough, because a URL that was taken for a path has lost the other.
_PASSWORD_AFTER_USER = re.compile(rf"({_SCHEME}:/+[^:/\s]*:)(.*)(?=@)")
_SECRET_PARAMETER = re.compile(r"(?i)([?&;][\w.-]*(?:pass|pwd|token|secret|key)[\w.-]*=)([^&\n]*)")
# PostgreSQL also takes "host=... password=...". A message may close that text with a quote.
_PASSWORD_KEYWORD = re.compile(
    r"""(?i)((?<![?&;\w])(?:password|pwd)\s*=\s*)('(?:\\.|[^'])*'|\S+?(?=(?:"[:.]?)?(?:\s|$)))"""
)
# SQLAlchemy names a driver in the scheme, as in postgresql+psycopg. Ibis chooses its own.
_DRIVER = re.compile(r"^(\w+)\+\w+(?=://)")
_HIDDEN = "***"
_FILE_SCHEMES = ("sqlite", "duckdb")
_SECONDS_TO_CONNECT = 10  # By default, PostgreSQL's driver waits for over two minutes.


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def without_passwords(text: str) -> str:
    """The text, with the password of any URL in it hidden."""
    for pattern in (_PASSWORD_AFTER_USER, _SECRET_PARAMETER, _PASSWORD_KEYWORD):
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text


def database_file(url: str) -> Path | None:
    """The file of a SQLite or DuckDB URL. As in Ibis, an absolute path follows three slashes."""
    match = _URL.match(url)
    return Path(match[2]) if match and match[1].lower() in _FILE_SCHEMES else None


@contextmanager
def database_table(url: str, name: str) -> Iterator[Any]:
    """Connect, and give a table that `scan` takes: a DuckDB relation, or else an Ibis table.

    Args:
        url: The database, as `ibis.connect` takes it.
        name: A table or a view, which may follow its schema and a dot.

    Raises:
        InvalidOption: The URL is malformed.
        UnreadableFile: There is no connection or no such table, or a query inside has failed.
    """
    if not is_url(url):
        raise InvalidOption(
            "--table goes with the URL of a database.\nHint: write sqlite://shop.db, "
            "duckdb://shop.duckdb or postgres://user@host/shop. For a workbook, use --sheet."
        )
    url = _DRIVER.sub(r"\1", url)
    _require_encoded_password(url)
    library = require("duckdb" if _scheme(url) == "duckdb" else "ibis", "sql", "--table")
    shown = quote(without_passwords(url))
    with ExitStack() as stack:
        # A driver may raise anything. No error is chained, since its text may hold the password.
        try:
            connection = _connect(library, url, stack)
        except Exception as error:
            raise UnreadableFile(f"Cannot connect to {shown}: {_reason(error, url)}.") from None
        try:
            table = _table(connection, name)
        except Exception as error:
            problem = f"Cannot open the table {quote(name)} in {shown}: {_reason(error, url)}."
            raise UnreadableFile(problem + _table_hint(connection, name)) from None
        try:
            yield table
        except Unsupported as error:
            cause = error.__cause__
            if cause is None or isinstance(cause, WeightKindsError | ImportError):
                raise
            problem = f"Cannot read the table {quote(name)} in {shown}: {_reason(cause, url)}."
            raise UnreadableFile(problem) from None


def _require_encoded_password(url: str) -> None:
    """Otherwise a part of the password would be taken for the host or the port."""
    match = _PASSWORD_AFTER_USER.match(url)
    if match and database_file(url) is None and set(match[2]) & set("/?#[]"):
        raise InvalidOption(
            "The database's URL has a character that must be percent-encoded.\nHint: in a "
            "password, write / as %2F, ? as %3F, # as %23, [ as %5B and ] as %5D. After the host, "
            "write @ as %40."
        )


def _scheme(url: str) -> str:
    return url.partition(":")[0].lower()


def _connect(library: Any, url: str, stack: ExitStack) -> Any:
    """A connection that cannot write, wherever the driver has such a mode."""
    file = database_file(url)
    if file is None:
        is_postgres = _scheme(url) in ("postgres", "postgresql")
        connection = library.connect(url, **(_postgres_arguments(url) if is_postgres else {}))
        stack.callback(connection.disconnect)
        return connection
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {quote(file.absolute())}")
    if _scheme(url) == "duckdb":
        return stack.enter_context(library.connect(str(file.absolute()), read_only=True))
    import sqlite3

    read_only = f"{file.absolute().as_uri()}?mode=ro"
    driver = sqlite3.connect(read_only, uri=True, check_same_thread=False)
    return library.sqlite.from_connection(stack.enter_context(closing(driver)))


def _postgres_arguments(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    given = {name: values[-1] for name, values in parse_qs(parts.query).items()}
    arguments = {
        "options": f"{given.get('options', '')} -c default_transaction_read_only=on",
        "connect_timeout": given.get("connect_timeout", _SECONDS_TO_CONNECT),
    }
    # Ibis does not decode the user's name, and takes a + in the password for a space.
    if parts.username:
        arguments["user"] = unquote(parts.username)
    if parts.password:
        arguments["password"] = unquote(parts.password)
    return arguments


def _table(connection: Any, name: str) -> Any:
    """The table with exactly this name, or else the one in the schema before the last dot."""
    try:
        return connection.table(name)
    except Exception as error:
        schema, _, table = name.rpartition(".")
        if not (schema and _is_missing_table(error)):
            raise
    return connection.table(table, database=schema)


def _is_missing_table(error: BaseException) -> bool:
    """Ibis's error has no text but the table's name. DuckDB's own explains itself."""
    return type(error).__name__ == "TableNotFound"


def _table_hint(connection: Any, name: str) -> str:
    with suppress(Exception):  # The connection may be lost, or unable to list its tables.
        names = connection.list_tables()
        if name not in names:
            return "\n" + suggestion(name, names, "tables")
    return ""


def _reason(error: BaseException, url: str) -> str:
    """The first line of a driver's message, without any of the URL's secrets."""
    if _is_missing_table(error):
        return "there is no such table"
    text = str(error).replace(repr(url), "this URL").replace(url, "this URL")
    for pattern in (_PASSWORD_AFTER_USER, _SECRET_PARAMETER):
        for _, secret in pattern.findall(url):
            for spelling in filter(None, (secret, unquote(secret), unquote_plus(secret))):
                text = text.replace(spelling, _HIDDEN)
    return printable(text.strip().partition("\n")[0]).rstrip(".") or type(error).__name__
