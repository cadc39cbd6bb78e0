"""What every layout is: named columns, their rules, and a way to and from canonical records."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Declaration, Role
from weightkinds.layouts.kinds import define, find_kind
from weightkinds.layouts.labels import read_labels
from weightkinds.layouts.survey import Survey, fate_of_design
from weightkinds.layouts.toml import read_toml, write_toml
from weightkinds.records import Label
from weightkinds.records.base import Records, refuse
from weightkinds.rules.checks import register_check
from weightkinds.rules.numbers import Numbers, read_numbers
from weightkinds.rules.rule import (
    HAS_RECORDS,
    HAS_RECORDS_DEMAND,
    Hint,
    Rule,
    not_missing,
    numeric,
    presence,
    within,
)
from weightkinds.rules.schema import schema_for

if TYPE_CHECKING:
    import pandera.pandas
    import pandera.polars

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


@dataclass(frozen=True, repr=False, kw_only=True)
class Layout(Declaration, ABC):
    """Says which columns hold the response and its weights, and what they mean.

    This is the base class of all layouts. To write your own, derive from `TrialsLayout`,
    `OutcomesLayout`, `EventsLayout` or `ValuesLayout`.

    Args:
        frequency: The column that counts the copies of each row. Every layout takes it.

    Attributes:
        kind: The name of the layout in TOML and in files.
        record_type: The class of its canonical records.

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
    # Whether a row that has only its response is one trial, one value or one unit of exposure.
    one_unit_per_row: ClassVar[bool] = False

    frequency: Frequency = None

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            define(cls)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frequency and "sampling" in self.roles:
            raise InvalidLayout(
                "A layout cannot have both sampling= and frequency=: "
                "a survey's errors depend on each sampled row standing alone."
            )

    # The columns and their meaning

    @property
    def survey(self) -> Survey | None:
        """The sampling design, even if `sampling` is only the name of a weight."""
        sampling: str | Survey | None = getattr(self, "sampling", None)
        return Survey(sampling) if isinstance(sampling, str) else sampling

    @property
    def response(self) -> str:
        """What the response is called, in a title or on the left of a formula."""
        return " + ".join(self.response_columns)

    @property
    def response_columns(self) -> tuple[str, ...]:
        """The columns that hold the response. Most layouts have one."""
        return self.columns[:1]

    def response_layouts(self) -> dict[str, "Layout"]:
        """The layout of each response, by name and with the rows' weight.

        Returns:
            The responses of `Rows`. Any other layout is its own only response.

        >>> wk.Rows({"claims": wk.Count("y")}, frequency="n").response_layouts()
        {'claims': Count("y", frequency="n")}
        """
        return {self.response: self}

    def require_response(self, what: str) -> None:
        """Refuse a layout that does not have a single response.

        Args:
            what: What needs one, such as "A fit". The message starts with it.

        Raises:
            Unsupported: The layout is `Rows`.
        """

    @property
    def size_columns(self) -> tuple[str, ...]:
        """The columns whose sum is a row's trials or exposure; none if that is always 1."""
        return tuple(name for name in self.columns if self.role(name).is_size)

    @property
    def reserved_columns(self) -> set[str]:
        """The columns that cannot be terms of a model."""
        copies = [self.frequency] if self.frequency else []
        return {*self.response_columns, *copies}

    def meanings(self) -> list[str]:
        """What each weight claims, such as `"n" counts binomial trials`.

        Returns:
            A phrase for each weight.
        """
        meanings = {name: self.role(name).meaning for name in self.columns}
        return [f"{quote(name)} {meaning}" for name, meaning in meanings.items() if meaning]

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of the survey's design, the weight first."""
        return self.survey.columns if self.survey else ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The role columns that must be read as text, even where they look like numbers."""
        return self.response_columns if self.labelled else ()

    @property
    def number_columns(self) -> tuple[str, ...]:
        """The role columns that must hold numbers. The others hold labels."""
        numbers = (name for name in self.columns if self.role(name).domain != "label")
        return tuple(name for name in numbers if name not in self.text_columns)

    @overload
    def schema(self, backend: Literal["pandas"] = "pandas") -> "pandera.pandas.DataFrameSchema": ...
    @overload
    def schema(self, backend: Literal["polars"]) -> "pandera.polars.DataFrameSchema": ...
    def schema(self, backend: str = "pandas") -> Any:
        """The layout's rules as a Pandera schema, with a named check for each.

        Args:
            backend: The library of the frames to be validated.

        Returns:
            A `DataFrameSchema` for that library.

        Raises:
            InvalidOption: The backend is neither "pandas" nor "polars".
            Unsupported: Polars is not installed.

        >>> list(wk.Binomial("killed", trials="n").schema().columns)
        ['killed', 'n']
        """
        return schema_for(self, backend)

    def rules(self) -> list[Rule]:
        """Every rule that a table must obey.

        Returns:
            The rules in the order in which they are applied. A cell is blamed by the first only.

        >>> [rule.code for rule in wk.Binomial("killed", trials="n").rules()][-2:]
        ['successes-at-most-trials', 'has-records']
        """
        rules = [rule for column in self.columns for rule in self.column_rules(column)]
        rules += self.row_rules()
        if survey := self.survey:
            rules = [survey.relaxed(rule) for rule in rules] + survey.rules()
        return [*rules, self._record_rule()]

    def explain(self) -> str:
        """Explain the layout in words.

        Returns:
            What the weights claim, their likelihood, and what doubling them would mean.

        >>> "Poisson" in wk.Count("claims", exposure="years").explain()
        True
        """
        paragraphs = self.story()
        if self.frequency:
            paragraphs.append(
                f"Frequency: {quote(self.frequency)} counts independent copies of the row, and "
                "multiplies its log-likelihood. Doubling it claims twice as many records."
            )
        if self.survey:
            paragraphs += self.survey.story()
        return "\n\n".join([repr(self), *(fill(paragraph, 88) for paragraph in paragraphs)])

    # Storage

    def to_dict(self) -> dict[str, Any]:
        """The layout as data that JSON can hold.

        Returns:
            The kind, and the arguments that differ from their defaults.

        >>> wk.Count("claims").to_dict()
        {'kind': 'count', 'count': 'claims'}
        """
        return {"kind": self.kind} | super().to_dict()

    def to_toml(self) -> str:
        """The layout as TOML.

        Returns:
            Text that `from_toml` and the flag `--layout` read.

        >>> print(wk.Count("claims").to_toml())
        kind = "count"
        count = "claims"
        """
        return write_toml(self.to_dict())

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        """The layout that `to_dict` described.

        Args:
            arguments: The `kind`, and the arguments of that kind of layout.

        Returns:
            A layout of this class, or of a subclass.

        Raises:
            InvalidLayout: The kind is unknown or of another class, or an argument is wrong.

        >>> wk.Layout.from_dict({"kind": "count", "count": "claims"})
        Count("claims")
        """
        given = dict(arguments)
        kind = given.pop("kind", None)
        # A subclass with no kind of its own is stored under its parent's.
        is_own_kind = isinstance(kind, str) and kind == getattr(cls, "kind", None)
        found = cls if is_own_kind else find_kind(kind)
        if not issubclass(found, cls):
            raise InvalidLayout(
                f"The stored layout has the kind {quote(kind)}, so {cls.__name__} cannot read it.\n"
                "Hint: wk.Layout reads a layout of any kind."
            )
        return found.from_arguments(given)

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """The layout that `to_toml` wrote.

        Args:
            text: The TOML.

        Returns:
            A layout of this class, or of a subclass.

        Raises:
            InvalidLayout: The text is not TOML, or does not describe such a layout.

        >>> wk.Binomial.from_toml(wk.Binomial("killed", trials="n").to_toml()).trials
        'n'
        """
        return cls.from_dict(read_toml(text))

    # From columns to records, and back

    def read(self, column: "pd.Series[Any]") -> Numbers:
        """One role column as numbers. A stratum or a cluster is 0, or NaN if it is missing.

        Args:
            column: A role column, under its own name.

        Returns:
            Its values, and which cells are not numbers or known labels.
        """
        if self.role(str(column.name)).domain == "label":
            # Arrow tells NaN from missing, and neither is a label.
            is_float = column.dtype.kind == "f"
            gaps = np.isnan(read_numbers(column).values) if is_float else column.isna()
            return Numbers(np.where(gaps, np.nan, 0))
        if labels := self.labels_in(str(column.name)):
            return read_labels(column, labels)
        return read_numbers(column)

    def labels_in(self, column: str) -> tuple[Label, ...] | None:
        """The labels that `read` numbers from 0 in this column; None if it holds numbers.

        Args:
            column: The name of a role column.

        Returns:
            The labels in order, or None.
        """
        return None

    def stored_type(self, column: "pd.Series[Any]", values: Array) -> Any:
        """The NumPy type in which a dataset keeps a valid role column; None to keep it as it is.

        Args:
            column: The column as it was given.
            values: The numbers that `read` found in it.

        Returns:
            A NumPy type, or None.
        """
        domain = self.role(str(column.name)).domain
        if domain == "label":
            return None
        whole = values.dtype.kind == "i" or (domain == "count" and not self._has_gaps(values))
        return np.int64 if whole else values.dtype

    def _has_gaps(self, values: Array) -> bool:
        """Whether values are missing, as a survey allows in rows with a weight of 0."""
        return (
            "sampling" in self.roles and values.dtype.kind == "f" and bool(np.isnan(values).any())
        )

    def decode(self, frame: pd.DataFrame) -> Records:
        """The canonical records of a validated frame.

        Args:
            frame: A table that obeys the layout.

        Returns:
            One record for each row.
        """
        columns = {name: self.read(frame[name]).values for name in self.record_columns}
        return self.records_from(columns)

    def records_from(self, columns: Mapping[str, Array]) -> Records:
        """The canonical records of valid columns that `read` has turned into numbers.

        Args:
            columns: An array for each of `record_columns`.

        Returns:
            One record for each row.
        """
        arrays, gaps = {}, []
        for name in self.record_columns:
            values = columns[name]
            if not self.role(name).may_be_missing and self._has_gaps(values):
                gaps.append(np.isnan(values))
                whole = self.role(name).domain == "count"
                values = np.where(gaps[-1], 0, values).astype(np.int64 if whole else values.dtype)
            arrays[name] = values
        arguments: dict[str, Any] = {
            argument: arrays[name] if isinstance(name, str) else [arrays[each] for each in name]
            for argument, name in self._columns_by_argument().items()
        }
        shared = {name: arguments.pop(name, None) for name in ("frequency", "sampling")}
        unknown = reduce(np.logical_or, gaps) if gaps else None
        return replace(self.to_records(**arguments), **shared, unknown=unknown)

    def encode(self, records: Records) -> dict[str, Any]:
        """The role columns that hold these records. Refuses what they cannot hold.

        Records have no strata, clusters or replicates: `carried` finds those.

        Args:
            records: An instance of `record_type`.

        Returns:
            An array for each column, by name.

        Raises:
            InexactConversion: The columns cannot hold the records.
        """
        shared = {"frequency": records.frequency, "sampling": records.sampling}
        arrays: dict[str, Any] = self.to_columns(records) | shared
        columns: dict[str, Any] = {}
        for argument, names in self._columns_by_argument().items():
            if isinstance(names, tuple):
                columns |= zip(names, arrays[argument], strict=True)
            else:
                given = arrays[argument]
                columns[names] = np.ones(len(records), np.int64) if given is None else given
        if records.unknown is not None:
            for name in self.response_columns:
                columns[name] = pd.Series(columns[name]).mask(records.unknown).array
        return columns

    @property
    def record_columns(self) -> tuple[str, ...]:
        """The columns that records are made from: all but the details of a design."""
        details = set(self.design_columns[1:])
        return tuple(name for name in self.columns if name not in details)

    def _columns_by_argument(self) -> dict[str, str | tuple[str, ...]]:
        """The column or columns of each argument, with a survey's weight for its design."""
        roles = self.roles
        return {
            argument: roles.get(argument) or getattr(self, argument)
            for argument, setting in self.settings().items()
            if isinstance(setting, Role) and getattr(self, argument)
        }

    # The steps of a conversion

    def adopt(self, source: "Layout", records: Records) -> Records:
        """Turn the records of a table in the `source` layout into this layout's kind of record.

        The result is the same object if nothing had to change. A change of meaning is refused.

        Args:
            source: The layout that the records came from.
            records: Its records.

        Returns:
            An instance of `record_type`.

        Raises:
            InexactConversion: The records would change their meaning.
        """
        return records.as_kind(self.record_type)

    def carried(self, source: "Layout") -> dict[str, str]:
        """The columns that a conversion from `source` only renames: the old name by the new one.

        If only the names and the frequency change, that is every column. Otherwise it is the
        columns of a survey's design.

        Args:
            source: The layout that is converted from.

        Returns:
            For each such column, its name in the source.

        Raises:
            InexactConversion: A survey's design would be lost, invented or changed.
        """
        if fate := fate_of_design(source.survey, self.survey):
            alike = "the same design" if fate == "changed" else "sampling=, or neither"
            why = f"the sampling design would be {fate}"
            raise refuse(f"convert {source!r} to {self!r}", why, f"give both layouts {alike}")
        design = dict(zip(self.design_columns, source.design_columns, strict=True))
        kept = source if self.frequency else replace(source, frequency=None)
        if list(self.roles) != list(kept.roles):
            return design
        names = dict(zip(self.columns, kept.columns, strict=True))
        only_names_differ = _without_design(self.renamed(names)) == _without_design(kept)
        return names if only_names_differ else design

    def split(self, records: Any) -> tuple[Records, Array | None]:
        """Split each row into as many pieces as this layout needs, such as one for each outcome.

        Args:
            records: An instance of `record_type`.

        Returns:
            The pieces, and a mask of those to keep. The mask is None to keep them all.
        """
        return records, None

    # What a subclass defines

    @property
    def outcomes(self) -> tuple[Label | None, ...]:
        """For trials, the name of each outcome, or None where it has none. Failure comes first."""
        return ()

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

    def expanded(self, taken: Collection[Any]) -> "Layout":
        """The layout that `expand` gives.

        Args:
            taken: The names that new columns must avoid.

        Returns:
            A layout with one row for each trial or copy.

        Raises:
            InexactConversion: The rows cannot be divided without inventing information.
        """
        return replace(self, frequency=None)

    @abstractmethod
    def aggregated(self, taken: Collection[Any]) -> "Layout":
        """The layout that `aggregate` gives.

        Args:
            taken: The names that new columns must avoid.

        Returns:
            A layout that can hold the sums of several rows.

        Raises:
            InexactConversion: The rows cannot be pooled without losing information.
        """

    @abstractmethod
    def to_records(self, *args: Any, **arrays: Any) -> Records:
        """Turn valid columns into records.

        Args:
            *args: Not used. Columns are passed by keyword.
            **arrays: The columns as arrays, each under the name of its argument. The frequency and
                the sampling weight are not among them.

        Returns:
            An instance of `record_type`.
        """

    @abstractmethod
    def to_columns(self, records: Any) -> dict[str, Any]:
        """Turn records into columns.

        Args:
            records: An instance of `record_type`.

        Returns:
            An array for each argument that names a column. None stands for a column of ones.

        Raises:
            InexactConversion: The columns cannot hold the records. `wk.records.refuse` makes it.
        """

    @abstractmethod
    def story(self) -> list[str]:
        """The paragraphs of `explain` about one row.

        Returns:
            One string for each paragraph, not yet wrapped.
        """

    def hint(self, column: str) -> Hint:
        """The likely cause of a value outside the column's domain.

        Args:
            column: The name of a role column.

        Returns:
            The text, or a function that makes it from a sample of the rows.
        """
        return self.role(column).hint

    def column_rules(self, column: str) -> list[Rule]:
        """The rules on one column. By default they follow from its role.

        Args:
            column: The name of a role column.

        Returns:
            The rules, in the order in which they are applied.
        """
        role = self.role(column)
        if role.domain == "label":
            return [presence(column), replace(not_missing(column), hint=role.hint)]
        rules = [presence(column), numeric(column)]
        if not role.may_be_missing:
            rules.append(not_missing(column))
        return rules + within(column, role.domain, self.hint(column))

    def row_rules(self) -> list[Rule]:
        """The layout's own rules, beyond those that follow from its columns' roles.

        Returns:
            Rules that see only the rows that passed `column_rules`.
        """
        return []

    def empty_rows(self, columns: Mapping[str, Array]) -> Any:
        """Marks the rows that hold no information.

        Args:
            columns: An array for each of `record_columns`.

        Returns:
            One boolean for each row, or False if no row can be empty.
        """
        zeros = [values == 0 for name, values in columns.items() if self.role(name).empties]
        return reduce(np.logical_or, zeros, False)

    def _record_rule(self) -> Rule:
        columns = self.record_columns
        return Rule(
            HAS_RECORDS,
            columns,
            HAS_RECORDS_DEMAND,
            lambda *arrays: self.empty_rows(dict(zip(columns, arrays, strict=True))),
            subject="table",
        )


def _without_design(layout: Layout) -> str:
    """Its other arguments, as text, because the labels 1, 1.0 and True would be equal."""
    return write_toml({key: value for key, value in layout.to_dict().items() if key != "sampling"})


def fresh_name(name: str, taken: Collection[Any]) -> str:
    """`name`, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


register_check(Layout.from_toml)
