"""What a Parquet file stores beside its columns.

The schema's metadata has, under the key `weightkinds`, a JSON object:

- `version`: 1.
- `layout`: the layout's kind and arguments, as in its TOML form; absent for a plain table.
- `categories`: for each categorical column, whether it is `ordered`, and its `levels` as a base64
  Arrow stream. Parquet itself keeps only levels of text, and only those in use.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from weightkinds.display import cell, printable
from weightkinds.errors import InvalidLayout, UnreadableFile
from weightkinds.layouts import Layout
from weightkinds.validation.arrow import from_arrow, plain_arrow

KEY = b"weightkinds"
VERSION = 1


@dataclass(frozen=True)
class Stored:
    """What a file stores. `is_ours` is false if another program wrote it, and it stores nothing."""

    layout: Layout | None = None
    categories: dict[str, pd.CategoricalDtype] = field(default_factory=dict)
    is_ours: bool = True

    def to_bytes(self) -> bytes:
        content: dict[str, Any] = {"version": VERSION}
        if self.layout:
            content["layout"] = self.layout.to_dict()
        content["categories"] = {
            name: {"ordered": bool(dtype.ordered), "levels": _pack(dtype.categories)}
            for name, dtype in self.categories.items()
        }
        return json.dumps(content).encode()

    @classmethod
    def of(cls, schema: pa.Schema) -> "Stored":
        if KEY not in (schema.metadata or {}):
            return cls(is_ours=False)
        try:
            content = json.loads(schema.metadata[KEY])
            if content["version"] != VERSION:
                raise UnreadableFile(
                    f"The file is in format version {cell(content['version'])}, and this "
                    f"weightkinds reads up to version {VERSION}.\nHint: upgrade weightkinds."
                )
            categories = {
                name: pd.CategoricalDtype(_unpack(each["levels"]), each["ordered"])
                for name, each in content["categories"].items()
            }
            layout = Layout.from_dict(content["layout"]) if "layout" in content else None
        except (ValueError, KeyError, TypeError, AttributeError, OSError, InvalidLayout) as error:
            raise UnreadableFile(
                f"The file's stored layout is damaged: {printable(repr(error))}."
            ) from error
        return cls(layout, categories)

    def restore(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give the categorical columns their levels back."""
        for name, dtype in self.categories.items():
            if name in frame:
                codes = dtype.categories.get_indexer(pd.Index(frame[name]))
                # Another program may have added values since, which must not turn into missing.
                if ((codes < 0) == frame[name].isna()).all():
                    frame[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        return frame


def _pack(levels: "pd.Index[Any]") -> str:
    table, stream = plain_arrow(pd.DataFrame({"levels": levels})), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return b64encode(stream.getvalue()).decode()


def _unpack(text: str) -> "pd.Index[Any]":
    table = pa.ipc.open_stream(b64decode(text)).read_all()
    levels: pd.Index[Any] = pd.Index(from_arrow(table)["levels"])
    return levels.rename(None)
