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
_ARROW_TYPES = {"date": "date32", "datetime": "timestamp[us]"}
# These keep old versions of their rows in their folders, and only their logs say which.
_TABLE_FORMATS = {
    "_delta_log": "a Delta",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


def named_files(paths: Paths) -> list[Path]:
    """The files and folders that are named. A name that does not exist is taken as a pattern."""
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


def partition_root(paths: Paths) -> Path | None:
    """The one file or folder that is named; None for a pattern or a list, whatever it matches."""
    if isinstance(paths, str | os.PathLike) and os.path.lexists(paths):
        return Path(paths)
    return None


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
    """The Parquet files in and below a folder. Links are followed, and a broken one raises."""
    for sign, kind in _TABLE_FORMATS.items():
        if any(folder.glob(sign)):
            raise UnreadableFile(
                f"{quote(folder)} is {kind} table, whose folder also holds deleted rows.\n"
                "Hint: load it with its own library, and give the result to wk.validate."
            )
    for path in folder.iterdir():
        if path.name[0] in "._" and "=" not in path.name:
            continue  # Hidden files, and markers such as _SUCCESS.
        if path.is_dir():
            if any(map(path.samefile, path.parents)):
                raise UnreadableFile(f"The link {quote(path)} leads back to a folder above it.")
            yield from _parts(path)
        elif is_parquet(path) or ("=" in folder.name and path.stat().st_size):
            yield path  # Any file in a partition is data, so a damaged one is not skipped.


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """So that part.2 comes before part.10."""

    def with_padded_numbers(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))

    return sorted(paths, key=lambda path: (with_padded_numbers(path), path))


def require_distinct(paths: Sequence[Path]) -> None:
    """Raise `UnreadableFile` if two of the names lead to one file."""
    seen: dict[Path, Path] = {}
    for path in paths:
        if (real := path.resolve()) in seen:
            raise UnreadableFile(
                f"{quote(seen[real])} and {quote(path)} are one file, whose rows would count twice."
            )
        seen[real] = path


def partition_keys(
    paths: Sequence[Path], root: Path | None, types: Mapping[str, str]
) -> dict[str, pa.Array]:
    """Read the `key=value` folders in each file's path, as Hive and Spark write them.

    Args:
        paths: The files.
        root: Only the folders below this one count. With None, the whole path does.
        types: The types that pandas recorded in the files.

    Returns:
        For each key, one value for each file.
    """
    skipped = len(root.parts) if root else 0
    pairs = [dict(_pairs(path.parts[skipped:-1])) for path in paths]
    keys = {}
    for name in dict.fromkeys(name for each in pairs for name in each):
        texts = pa.array([each.get(name) for each in pairs], pa.string())
        stated = types.get(name)
        if stated in (None, "categorical"):
            values = texts.cast(_inferred_type(_all_values(name, paths)))
        else:
            values = _cast_if_exact(texts, _ARROW_TYPES.get(stated, stated))
        keys[name] = values.dictionary_encode() if stated == "categorical" else values
    return keys


def _pairs(folders: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    for folder in folders:
        key, equals, value = folder.partition("=")
        if key and equals:
            yield unquote(key), None if value == _NO_VALUE else unquote(value)


def _all_values(key: str, paths: Sequence[Path]) -> set[str]:
    """Every value of a key on disk, so that its type does not depend on which files are read."""
    patterns = set()
    for folder in {path.parent for path in paths}:
        parts = []
        for part in folder.parts:
            name, equals, _ = part.partition("=")
            parts.append(glob.escape(name + equals) + ("*" if equals else ""))
            if equals and unquote(name) == key:
                patterns.add(os.path.join(*parts, ""))
    found = (match for pattern in patterns for match in glob.glob(pattern))
    # A folder may let us read its files, but not list them.
    folders = [Path(match).name for match in found] + [n for p in paths for n in p.parent.parts]
    return {value for name, value in _pairs(set(folders)) if name == key and value is not None}


def _inferred_type(values: set[str]) -> pa.DataType:
    """Numbers, unless that would change a value such as 007, as Arrow's own inference does."""
    if not all(map(_NUMBER.fullmatch, values)):
        return pa.string()
    number_type = "float64" if any("." in value for value in values) else "int64"
    return _cast_if_exact(pa.array(values, pa.string()), number_type).type


def _cast_if_exact(texts: pa.Array, type_name: str) -> pa.Array:
    """The text stays if Arrow cannot parse it, or if two values would become one."""
    with suppress(ValueError):
        values = texts.cast(type_name)
        if len(values.unique()) == len(texts.unique()):
            return values
    return texts
