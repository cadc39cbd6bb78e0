"""What every layout is: named columns, their rules, and a way to and from canonical records."""

import json
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache, reduce
from textwrap import fill
from typing import Annotated, Any, ClassVar, Self, TypeAlias, get_type_hints

import numpy as np
import pandas as pd
from pandera.pandas import DataFrameSchema

from weightkinds.blocks import Array
from weightkinds.display import cell, kind_of, listing, quote, suggestion
from weightkinds.errors import InvalidLayout
from weightkinds.records.base import Records
from weightkinds.rules.numbers import Numbers, read_numbers
from weightkinds.rules.rule import Domain, Hint, Rule, not_missing, numeric, presence, within
from weightkinds.rules.scan import Scan
from weightkinds.rules.schema import build_schema, register_check


@dataclass(frozen=True)
class Setting:
    """Annotates a constructor argument. The command line makes a flag of each."""

    help: str


@dataclass(frozen=True)
class Role(Setting):
    """Annotates an argument that names a column.

    Attributes:
        domain: The values that it may hold.
        hint: For a fraction in a count, or a weight that is not positive.
        may_be_missing: The layout has its own rule for missing values.
        empties: A row with 0 here holds no information.
        meaning: What a weight claims, as it follows the column's name in a fit's summary.
        is_size: It holds the row's trials or exposure.
    """

    domain: Domain
    hint: str = ""
    may_be_missing: bool = False
    empties: bool = False
    meaning: str = ""
    is_size: bool = False


Frequency: TypeAlias = Annotated[
    str | None,
    Role(
        "Column that counts the copies of each row.",
        "count",
        "a frequency counts copies. If this is a relative accuracy, declare precision=; "
        "if it is a survey weight, declare sampling=.",
        empties=True,
        meaning="counts copies of the row",
    ),
]
Sampling: TypeAlias = Annotated[
    str | None,
    Role(
        "Column of survey weights.", "positive", meaning="is a survey weight, and adds no records"
    ),
]

KINDS: dict[str, type["Layout"]] = {}


@dataclass(frozen=True, repr=False, kw_only=True)
class Layout(ABC):
    """Says which columns hold the response and its weights, and what they mean.

    Every layout takes `frequency`, a column that counts the copies of each row.

    >>> layout = wk.Binomial("killed", trials="n")
    >>> print(layout.to_toml())
    kind = "binomial"
    successes = "killed"
    trials = "n"
    >>> wk.Layout.from_toml(layout.to_toml()) == layout
    True
    """

    kind: ClassVar[str]
    record_type: ClassVar[type[Records]]

    frequency: Frequency = None

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __post_init__(self) -> None:
        for argument, setting in self.settings().items():
            name = getattr(self, argument)
            optional = name is None and argument not in self.required()
            if isinstance(setting, Role) and not optional and not (isinstance(name, str) and name):
                raise InvalidLayout(
                    f"{argument}= must be the name of a column, not {_brief(name)}.\n"
                    "Hint: a layout names columns and holds no data."
                )
        for name in self.columns:
            uses = [f"{argument}=" for argument, column in self.roles.items() if column == name]
            if len(uses) > 1:
                raise InvalidLayout(
                    f"The column {quote(name)} cannot be both {' and '.join(uses)}."
                )
        if self.frequency and "sampling" in self.roles:
            raise InvalidLayout(
                "A layout cannot have both sampling= and frequency=: "
                "a survey's errors depend on each sampled row standing alone."
            )

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        """The constructor's arguments, the response first."""
        return _settings(cls)

    @classmethod
    def required(cls) -> list[str]:
        """The arguments that have no default."""
        return [field.name for field in fields(cls) if field.default is MISSING]

    @property
    def roles(self) -> dict[str, str]:
        """The column that each argument names."""
        names = {a: getattr(self, a) for a, s in self.settings().items() if isinstance(s, Role)}
        return {argument: name for argument, name in names.items() if name is not None}

    @property
    def columns(self) -> tuple[str, ...]:
        """The role columns, the response first."""
        return tuple(self.roles.values())

    @property
    def response(self) -> str:
        """What the response is called, in a title or on the left of a formula."""
        return " + ".join(self.response_columns)

    @property
    def response_columns(self) -> tuple[str, ...]:
        """The columns that hold the response. Most layouts have one."""
        return self.columns[:1]

    @property
    def size_columns(self) -> tuple[str, ...]:
        """The columns whose sum is a row's trials or exposure; none if that is always 1."""
        return tuple(name for name in self.columns if self.role(name).is_size)

    @property
    def barred(self) -> set[str]:
        """The columns that cannot be terms of a model."""
        return {*self.response_columns, *filter(None, [self.frequency])}

    def meanings(self) -> list[str]:
        """What each weight claims, such as `"n" counts binomial trials`."""
        meanings = {name: self.role(name).meaning for name in self.columns}
        return [f"{quote(name)} {meaning}" for name, meaning in meanings.items() if meaning]

    def role(self, column: str) -> Role:
        argument = next(argument for argument, name in self.roles.items() if name == column)
        role = self.settings()[argument]
        assert isinstance(role, Role)
        return role

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same layout over other column names."""
        changes: dict[str, Any] = {a: names.get(name, name) for a, name in self.roles.items()}
        return replace(self, **changes)

    def schema(self) -> DataFrameSchema:
        """A Pandera schema that carries every rule."""
        return build_schema(self.to_toml(), self.columns, self.rules())

    def rules(self) -> list[Rule]:
        """Every rule, in the order in which a row is blamed."""
        rules = [rule for column in self.columns for rule in self.column_rules(column)]
        return [*rules, *self.row_rules(), self._record_rule()]

    def explain(self) -> str:
        """What the weights claim, their likelihood, and what doubling them would mean."""
        paragraphs = self.story()
        if self.frequency:
            paragraphs.append(
                f"Frequency: {quote(self.frequency)} counts independent copies of the row, and "
                "multiplies its log-likelihood. Doubling it claims twice as many records."
            )
        if "sampling" in self.roles:
            paragraphs.append(
                f"Sampling: {quote(self.roles['sampling'])} is the number of population units "
                "that the row represents. It adds no records and leaves no likelihood: errors "
                "come from the design. Doubling it everywhere changes no estimate and no error."
            )
        return "\n\n".join([repr(self), *(fill(paragraph, 88) for paragraph in paragraphs)])

    def to_dict(self) -> dict[str, Any]:
        """The kind, and the arguments that differ from their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        given = {name: getattr(self, name) for name in self.settings()}
        return {"kind": self.kind} | {k: v for k, v in given.items() if v is not defaults[k]}

    def to_toml(self) -> str:
        """The layout as TOML text."""
        # A JSON scalar is a TOML one, once DEL is escaped too.
        text = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in self.to_dict().items()
        )
        return text.replace("\x7f", "\\u007f")

    @staticmethod
    def from_dict(arguments: Mapping[str, Any]) -> "Layout":
        """The layout that `to_dict` described."""
        given = dict(arguments)
        kind = given.pop("kind", None)
        if not isinstance(kind, str) or kind not in KINDS:
            raise InvalidLayout(f"A layout's kind is one of {listing(KINDS)}, not {cell(kind)}.")
        cls = KINDS[kind]
        for key in given:
            if key not in cls.settings():
                hint = suggestion(key, cls.settings(), "arguments")
                raise InvalidLayout(f"{cls.__name__} has no argument {quote(key)}.\n{hint}")
        if absent := [name for name in cls.required() if name not in given]:
            raise InvalidLayout(f"{cls.__name__} also needs {listing(absent)}.")
        return cls(**given)

    @staticmethod
    def from_toml(text: str) -> "Layout":
        """The layout that `to_toml` wrote."""
        try:
            return Layout.from_dict(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise InvalidLayout(f"The layout is not valid TOML: {error}.") from error

    def __repr__(self) -> str:
        _, (_, first), *rest = self.to_dict().items()
        arguments = [cell(first), *(f"{key}={cell(value)}" for key, value in rest)]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def read(self, column: "pd.Series[Any]") -> Numbers:
        """One role column as numbers."""
        return read_numbers(column)

    def stored_type(self, column: "pd.Series[Any]", values: Array) -> Any:
        """The NumPy type in which a dataset keeps a valid role column; None to keep it as it is."""
        counts = self.role(str(column.name)).domain == "count" or values.dtype.kind == "i"
        return np.int64 if counts else values.dtype

    def decode(self, frame: pd.DataFrame) -> Records:
        """The canonical records of a validated frame."""
        arrays = {argument: self.read(frame[name]).values for argument, name in self.roles.items()}
        shared = {name: arrays.pop(name, None) for name in ("frequency", "sampling")}
        return replace(self.to_records(**arrays), **shared)

    def encode(self, records: Records) -> dict[str, Any]:
        """The role columns that hold these records. Refuses what they cannot hold."""
        arrays = self.to_columns(records) | {
            "frequency": records.frequency,
            "sampling": records.sampling,
        }
        return {
            name: np.ones(len(records), np.int64) if arrays[argument] is None else arrays[argument]
            for argument, name in self.roles.items()
        }

    def split(self, records: Any) -> tuple[Records, Array | None]:
        """Cut each row into as many pieces as this layout needs; mark those to keep, if not all."""
        return records, None

    @property
    def labelled(self) -> bool:
        """Whether the response is text."""
        return False

    @property
    def in_percent(self) -> bool:
        """Whether the response is on the scale of 0 to 100."""
        return False

    @property
    @abstractmethod
    def record(self) -> str:
        """What one record is, in a few words."""

    @abstractmethod
    def expanded(self, taken: Collection[Any]) -> "Layout":
        """The layout that `expand` gives. New columns avoid the names `taken`."""

    @abstractmethod
    def aggregated(self, taken: Collection[Any]) -> "Layout":
        """The layout that `aggregate` gives. New columns avoid the names `taken`."""

    @abstractmethod
    def to_records(self, *args: Any, **arrays: Any) -> Records:
        """The records behind valid columns, which come as arrays named for their arguments."""

    @abstractmethod
    def to_columns(self, records: Any) -> dict[str, Any]:
        """Each argument's column; None for ones. Raises `refuse(...)` if anything would be lost."""

    @abstractmethod
    def story(self) -> list[str]:
        """The paragraphs of `explain` about one row."""

    def hint(self, column: str) -> Hint:
        """The likely cause of a value outside the column's domain."""
        return self.role(column).hint

    def column_rules(self, column: str) -> list[Rule]:
        """The rules on one column. By default they follow from its role."""
        role = self.role(column)
        return [
            presence(column),
            numeric(column),
            *([] if role.may_be_missing else [not_missing(column)]),
            *within(column, role.domain, self.hint(column)),
        ]

    def row_rules(self) -> list[Rule]:
        """The layout's own rules, which see only the rows that `column_rules` have not blamed."""
        return []

    def empty_rows(self, columns: Mapping[str, Array]) -> Any:
        """Marks the rows that hold no information."""
        zeros = [values == 0 for name, values in columns.items() if self.role(name).empties]
        return reduce(np.logical_or, zeros, False)

    def _record_rule(self) -> Rule:
        return Rule(
            "has-records",
            self.columns,
            "it must hold at least one record",
            lambda *arrays: self.empty_rows(dict(zip(self.columns, arrays, strict=True))),
            subject="table",
        )


@cache
def _settings(cls: type[Layout]) -> dict[str, Setting]:
    hints = get_type_hints(cls, include_extras=True)
    names = sorted((field.name for field in fields(cls)), key=lambda name: name == "frequency")
    return {name: hints[name].__metadata__[0] for name in names}


def _brief(value: object) -> str:
    return cell(value) if np.isscalar(value) or value is None else kind_of(value)


def fresh_name(name: str, taken: Collection[Any]) -> str:
    """`name`, numbered if it is taken."""
    candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _start_scan(toml: str, frame: pd.DataFrame) -> Scan:
    layout = Layout.from_toml(toml)
    return Scan(frame, layout.rules(), layout.read)


register_check(_start_scan)
