"""The files that a path, a pattern, a list or a folder stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from weightkinds.display import kind_of, quote
from weightkinds.errors import InvalidOption, UnreadableFile

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_TYPES = {None: "string", "date": "date32", "datetime": "timestamp[us]"}
# These keep old versions of their rows in their folders, and only their logs say which.
_TABLE_FORMATS = {
    "_delta_log": "a Delta",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


def named_files(paths: Paths) -> list[Path]:
    """A name that exists is taken as it is, and any other as a pattern."""
    found = []
    for each in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(each, str | os.PathLike):
            raise InvalidOption(f"Expected a path, a pattern or a list, not {kind_of(each)}.")
        name = os.fspath(each)
        matches = [] if os.path.lexists(name) else glob.glob(name, recursive=True)
        found += _in_natural_order(map(Path, matches or [name]))
    if not found:
        raise InvalidOption("The list of files is empty.")
    return found


def is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def parts_of(path: Path) -> list[Path]:
    """A file itself, or a folder's Parquet files."""
    if not path.is_dir():
        return [path]
    if not (parts := _in_natural_order(_parts(path))):
        raise UnreadableFile(f"The folder {quote(path)} holds no Parquet file.")
    return parts


def _parts(folder: Path) -> Iterator[Path]:
    """Links are followed, and one that leads nowhere raises."""
    for sign, kind in _TABLE_FORMATS.items():
        if any(folder.glob(sign)):
            raise UnreadableFile(
                f"{quote(folder)} is {kind} table, whose folder also holds deleted rows.\n"
                "Hint: load it with its own library, and give the result to wk.validate."
            )
    for path in folder.iterdir():
        if path.name[0] in "._" and "=" not in path.name:
            continue
        if path.is_dir():
            if any(map(path.samefile, path.parents)):
                raise UnreadableFile(f"The link {quote(path)} leads back to a folder above it.")
            yield from _parts(path)
        elif is_parquet(path) or ("=" in folder.name and path.stat().st_size):
            yield path


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """So that part.2 comes before part.10."""
    return sorted(sorted(paths), key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), str(p)))


def require_distinct(paths: Sequence[Path]) -> None:
    seen: dict[Path, Path] = {}
    for path in paths:
        if (real := path.resolve()) in seen:
            raise UnreadableFile(
                f"{quote(seen[real])} and {quote(path)} are one file, whose rows would count twice."
            )
        seen[real] = path


def partition_keys(
    paths: Sequence[Path], root: Path, types: Mapping[str, str]
) -> dict[str, pa.Array]:
    """For each `key=value` folder below `root`, a value for each file.

    `types` are those that the files state. Any other key is a number if that changes no value,
    as it would change 007. Arrow's own inference does change it.
    """
    folders = [Path(os.path.abspath(path)).relative_to(root).parts[:-1] for path in paths]
    parted = [[folder.partition("=") for folder in each] for each in folders]
    pairs = [{unquote(key): unquote(value) for key, sign, value in each if sign} for each in parted]
    keys = {}
    for name in dict.fromkeys(name for each in pairs for name in each):
        texts = [None if each.get(name) == _NO_VALUE else each.get(name) for each in pairs]
        keys[name] = _typed(pa.array(texts, pa.string()), types.get(name))
    return keys


def _typed(texts: pa.Array, stated: str | None) -> pa.Array:
    if stated == "categorical":
        return _typed(texts, None).dictionary_encode()
    given = texts.drop_null().to_pylist()
    if stated is None and all(map(_NUMBER.fullmatch, given)):
        stated = "float64" if "." in "".join(given) else "int64"
    with suppress(ValueError):  # Text stays as it is, with any type that Arrow cannot parse.
        values = texts.cast(_TYPES.get(stated, stated))
        if len(values.unique()) == len(texts.unique()):
            return values
    return texts
