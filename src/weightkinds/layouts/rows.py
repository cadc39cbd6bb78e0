"""The layout of a table that has no response, or several."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from operator import and_
from typing import Annotated, Any, Self, TypeVar, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import cell, listing, quote, suggestion
from weightkinds.errors import InexactConversion, InvalidLayout
from weightkinds.layouts.declaration import ColumnUse, Setting, brief
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.pooled_responses import pooled_responses
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Label, Records, RowRecords, or_ones, refuse
from weightkinds.records.rows import needs_one_response
from weightkinds.rules.numbers import Numbers
from weightkinds.rules.rule import Rule

L = TypeVar("L", bound=Layout)


class _Responses(Mapping[str, Layout]):
    """A dict that cannot change. Unlike a mapping proxy, it can be hashed and pickled."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = dict(layouts)

    def __getitem__(self, name: str) -> Layout:
        return self._layouts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layouts)

    def __len__(self) -> int:
        return len(self._layouts)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{quote(name)}: {each!r}" for name, each in self.items()) + "}"


_NO_RESPONSES = _Responses({})


@dataclass(frozen=True, repr=False)
class Rows(Layout):
    """A table with no response, or with several named ones.

    Use it for a frequency table, a survey file, or a table with several metrics.
    `Dataset.response` then gives the data of one response.

    Args:
        responses: A layout for each response, by name. Responses may share a column of trials or
            exposure. They cannot have a frequency or a sampling weight of their own.
        sampling: The column of survey weights, or a `Survey`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: A response has its own weight, cannot take the rows' weight, or uses a
            column in a way that conflicts with another response.

    >>> frame = pd.DataFrame({"visits": [10, 20], "clicks": [1, 4], "sales": [9.5, 30.0]})
    >>> clicks = wk.Binomial("clicks", trials="visits")
    >>> layout = wk.Rows({"ctr": clicks, "sales": wk.Amount("sales", exposure="visits")})
    >>> wk.aggregate(wk.validate(frame, layout)).frame
       visits  clicks  sales
    0      30       5   39.5
    """

    kind = "rows"
    record_type = RowRecords

    responses: Annotated[Mapping[str, Layout], Setting("The responses, by name.")] = _NO_RESPONSES
    _: KW_ONLY
    sampling: Sampling = None

    def __post_init__(self) -> None:
        self.settle("responses", _checked_responses(self.responses))
        super().__post_init__()
        self._check_shared_columns()
        self.response_layouts()  # Raises if a response cannot take the rows' weight.

    def _check_shared_columns(self) -> None:
        for column, names in self._users.items():
            if len(names) == 1:
                continue
            users = [self.responses[name] for name in names]
            as_response = [each for each in users if column in each.response_columns]
            if len(as_response) > 1 or not all(each.role(column).adds_up for each in users):
                raise InvalidLayout(
                    f"The responses {quote(names[0])} and {quote(names[1])} cannot both use the "
                    f"column {quote(column)}.\nHint: responses may share only a column that "
                    "holds their trials or exposure."
                )

    @classmethod
    def of_one(cls, name: str, layout: Layout) -> Self:
        """Rows whose only response is this layout, and whose weight is the layout's.

        Args:
            name: The name of the response.
            layout: A layout with one response.

        Returns:
            Rows that say the same as the layout.
        """
        sampling = getattr(layout, "sampling", None)
        no_weight: dict[str, Any] = {"sampling": None} if sampling else {"frequency": None}
        response = replace(layout, **no_weight)
        return cls({name: response}, frequency=layout.frequency, sampling=sampling)

    # Choosing a response

    @overload
    def response_layout(self, response: str) -> Layout: ...
    @overload
    def response_layout(self, response: L) -> L: ...
    def response_layout(self, response: str | Layout) -> Layout:
        """The layout of one response, with the rows' frequency or sampling weight.

        Args:
            response: The name of a response, or a layout that declares a new one.

        Returns:
            A layout with a single response.

        Raises:
            InvalidLayout: No response has this name, or the layout cannot take the rows' weight.

        >>> wk.Rows(frequency="n").response_layout(wk.Bernoulli("smokes"))
        Bernoulli("smokes", frequency="n")
        """
        if isinstance(response, str):
            if not self.responses:
                raise InvalidLayout(
                    f"There is no response {quote(response)}: the rows have none.\nHint: declare "
                    f"it with a layout, such as data.response(wk.Bernoulli({quote(response)}))."
                )
            if response not in self.responses:
                hint = suggestion(response, self.responses, "responses")
                raise InvalidLayout(f"There is no response {quote(response)}.\n{hint}")
            return self._weighted[response]
        _require_single_response(response)
        if (response.frequency, response.survey) == (self.frequency, self.survey):
            return response
        _require_no_weight(response)
        if self.sampling is None:
            return replace(response, frequency=self.frequency)
        if "sampling" not in response.settings():
            raise InvalidLayout(
                f"{response!r} cannot take the rows' sampling weight, because a row of a survey "
                "is one sampled unit.\nHint: use a layout that has sampling=, such as Bernoulli, "
                "Categorical, Count, Amount or Measurement."
            )
        weight: dict[str, Any] = {"sampling": self.sampling}
        return replace(response, **weight)

    def response_layouts(self) -> dict[str, Layout]:
        return dict(self._weighted)

    def require_response(self, what: str) -> None:
        raise needs_one_response(what, self.responses)

    @cached_property
    def _weighted(self) -> dict[str, Layout]:
        return {name: self.response_layout(each) for name, each in self.responses.items()}

    @cached_property
    def _weights_only(self) -> Self:
        return replace(self, responses={})

    # The columns

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        """The responses that use each column. One that needs whole numbers there comes first."""
        users = defaultdict(list)
        for name, layout in self.responses.items():
            for column in layout.columns:
                users[column].append(name)
        for column, names in users.items():
            names.sort(key=lambda name: self.responses[name].role(column).domain != "count")
        return dict(users)

    def column_uses(self) -> Iterator[ColumnUse]:
        for column, (name, *_) in self._users.items():
            use = self.responses[name].use_of(column)
            yield use._replace(argument=f"responses.{name}.{use.argument}")
        yield from super().column_uses()

    @property
    def response_columns(self) -> tuple[str, ...]:
        return tuple(name for each in self.responses.values() for name in each.response_columns)

    @property
    def size_columns(self) -> tuple[str, ...]:
        """The columns of trials or exposure, if all the responses have the same ones."""
        sizes = {each.size_columns for each in self.responses.values()}
        return sizes.pop() if len(sizes) == 1 else ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(name for each in self.responses.values() for name in each.text_columns)

    def renamed(self, names: Mapping[str, str]) -> Self:
        responses = {name: each.renamed(names) for name, each in self.responses.items()}
        return replace(Layout.renamed(self._weights_only, names), responses=responses)

    # The rules

    def column_rules(self, column: str) -> list[Rule]:
        if column not in self._users:
            return super().column_rules(column)
        first, *others = (self.responses[name] for name in self._users[column])
        rules = first.column_rules(column)
        for other in others:
            codes = {rule.code for rule in rules}
            rules = rules + [rule for rule in other.column_rules(column) if rule.code not in codes]
        return rules

    def row_rules(self) -> list[Rule]:
        return [rule for each in self.responses.values() for rule in each.row_rules()]

    def empty_rows(self, columns: Mapping[str, Array]) -> Any:
        """A row is empty only if it is empty for every response.

        Args:
            columns: An array for each of `record_columns`.

        Returns:
            One boolean for each row, or False if no row can be empty.
        """
        if not self.responses:
            return super().empty_rows(columns)
        marks = [
            each.empty_rows({name: columns[name] for name in each.record_columns})
            for each in self._weighted.values()
        ]
        return reduce(and_, marks)

    # Records

    def labels_in(self, column: str) -> tuple[Label, ...] | None:
        users = self._users.get(column)
        return self.responses[users[0]].labels_in(column) if users else None

    def read(self, column: "pd.Series[Any]") -> Numbers:
        if users := self._users.get(str(column.name)):
            return self._weighted[users[0]].read(column)
        return super().read(column)

    def stored_type(self, column: "pd.Series[Any]", values: Array) -> Any:
        if users := self._users.get(str(column.name)):
            return self._weighted[users[0]].stored_type(column, values)
        return super().stored_type(column, values)

    def decode(self, frame: pd.DataFrame) -> Records:
        if not self.columns:
            return RowRecords(rows=len(frame), responses={})
        return super().decode(frame)

    def records_from(self, columns: Mapping[str, Array]) -> RowRecords:
        survey = self.survey
        return RowRecords(
            rows=len(columns[self.columns[0]]) if self.columns else 0,
            responses={name: each.records_from(columns) for name, each in self._weighted.items()},
            frequency=columns[self.frequency] if self.frequency else None,
            sampling=columns[survey.weight] if survey else None,
        )

    def to_records(self, **arrays: Array) -> RowRecords:
        raise needs_one_response("to_records", self.responses)

    def to_columns(self, records: RowRecords) -> dict[str, Any]:
        """The weight has no column here, and `encode` asks each response for its own."""
        return {}

    def encode(self, records: Any) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, layout in self.responses.items():
            columns |= self._written_by(name, layout.encode(records.responses[name]))
        return columns | Layout.encode(self._weights_only, records)

    def _written_by(self, name: str, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the columns that this response writes. A shared one is its first user's."""
        first_users = {column: users[0] for column, users in self._users.items()}
        return {key: values for key, values in columns.items() if first_users.get(key) == name}

    # Conversions. Each response converts by its own rules.

    def adopt(self, source: Layout, records: Records) -> RowRecords:
        assert isinstance(records, RowRecords)
        responses = {
            name: ours.adopt(theirs, records.responses[name])
            for name, (ours, theirs) in paired_responses(self, source).items()
        }
        self._require_shared_values(responses)
        return replace(records, responses=responses)

    def _require_shared_values(self, responses: Mapping[str, Records]) -> None:
        """Refuse to write the trials of two responses into one column, unless they are equal."""
        shared = {column: names for column, names in self._users.items() if len(names) > 1}
        sharing = dict.fromkeys(name for names in shared.values() for name in names)
        written = {name: self.responses[name].encode(responses[name]) for name in sharing}
        for column, (first, *others) in shared.items():
            for other in others:
                if not pd.Series(written[first][column]).eq(written[other][column]).all():
                    raise refuse(
                        f"let {quote(first)} and {quote(other)} share the column {quote(column)}",
                        "their values differ, so those of one would be lost",
                        "give each response a column of its own",
                    )

    def carried(self, source: Layout) -> dict[str, str]:
        assert isinstance(source, Rows)
        carried = Layout.carried(self._weights_only, source._weights_only)
        for name, (ours, theirs) in paired_responses(self, source).items():
            carried |= self._written_by(name, ours.carried(theirs))
        return carried

    def split(self, records: RowRecords) -> tuple[Records, Array | None]:
        if len(self.responses) == 1:
            ((name, layout),) = self._weighted.items()
            pieces, kept = layout.split(records.responses[name])
            weights = {"frequency": pieces.frequency, "sampling": pieces.sampling}
            return RowRecords(rows=len(pieces), responses={name: pieces}, **weights), kept
        responses = {name: self._unsplit(name, each) for name, each in records.responses.items()}
        return replace(records, responses=responses), None

    def _unsplit(self, name: str, records: Records) -> Records:
        """One of several responses, in the form that its layout needs. No row may be split."""
        pieces, _ = self.responses[name].split(replace(records, frequency=None))
        if len(pieces) == len(records):
            return records
        if (or_ones(records.size, len(records)) != 1).any():
            raise _joint_outcomes_unknown()
        # Every group is a single trial, so exactly one of its pieces has a copy.
        single = pieces.take(np.flatnonzero(or_ones(pieces.frequency, len(pieces))))
        return replace(single, frequency=records.frequency)

    def expanded(self, taken: Collection[Any]) -> "Rows":
        if len(self.responses) == 1:
            return Rows({name: each.expanded(taken) for name, each in self._weighted.items()})
        if not self.frequency and any(x.expanded(taken) != x for x in self.responses.values()):
            raise _joint_outcomes_unknown()
        return replace(self, frequency=None)

    def aggregated(self, taken: Collection[Any]) -> "Rows":
        if not self.responses:
            return replace(self, frequency=self.frequency or fresh_name("frequency", taken))
        return Rows(pooled_responses(self.responses, taken))

    # Words, and storage

    @property
    def record(self) -> str:
        return "one row"

    def meanings(self) -> list[str]:
        meanings = [text for each in self._weighted.values() for text in each.meanings()]
        return list(dict.fromkeys(meanings)) or super().meanings()

    def story(self) -> list[str]:
        if not self.responses:
            return [
                "The rows have no response, so every other column is a covariate. To fit a model, "
                "declare a response with data.response(layout)."
            ]
        paragraphs = []
        for name, layout in self.responses.items():
            first, *rest = layout.story()
            paragraphs += [f"Response {quote(name)}: {first}", *rest]
        return paragraphs

    def to_dict(self) -> dict[str, Any]:
        arguments = super().to_dict()
        if self.responses:
            arguments["responses"] = {name: each.to_dict() for name, each in self.responses.items()}
        return arguments

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        stored = arguments.get("responses", {})
        if not isinstance(stored, Mapping):
            return super().from_arguments(arguments)
        responses = {name: _stored_response(name, each) for name, each in stored.items()}
        return super().from_arguments({**arguments, "responses": responses})


def paired_responses(first: Layout, second: Layout) -> dict[str, tuple[Layout, Layout]]:
    """The layouts that two tables have for each response. Two `Rows` must use the same names."""
    ours, theirs = first.response_layouts(), second.response_layouts()
    both_named = isinstance(first, Rows) and isinstance(second, Rows)
    if not both_named and len(ours) == len(theirs):
        theirs = dict(zip(ours, theirs.values(), strict=True))
    if ours.keys() != theirs.keys():
        raise refuse(
            f"match the responses {listing(theirs)} with {listing(ours)}",
            "a response would be lost or invented",
            "give both layouts the same responses, or choose one with data.response(...)",
        )
    return {name: (ours[name], theirs[name]) for name in ours}


def _joint_outcomes_unknown() -> InexactConversion:
    return refuse(
        "split the trials of several responses",
        "the table does not say which outcomes occurred together, so that would be invented",
        "choose one response first, with data.response(...)",
    )


def _stored_response(name: str, arguments: object) -> Layout:
    if not isinstance(arguments, Mapping) or arguments.get("kind") == Rows.kind:
        raise InvalidLayout(
            f"The response {quote(name)} must be a table that describes a layout with one response."
        )
    return Layout.from_dict(arguments)


def _checked_responses(responses: object) -> _Responses:
    if not isinstance(responses, Mapping):
        raise InvalidLayout(
            f"Rows takes a dict of named responses, not {brief(responses)}.\n"
            'Hint: write Rows({"name": layout}), Rows(frequency=...) or Rows(sampling=...).'
        )
    for name, layout in responses.items():
        if not (isinstance(name, str) and name):
            raise InvalidLayout(f"The name of a response must be text, not {cell(name)}.")
        _require_single_response(layout)
        _require_no_weight(layout)
    return _Responses({str.__str__(name): layout for name, layout in responses.items()})


def _require_single_response(layout: object) -> None:
    if not isinstance(layout, Layout) or isinstance(layout, Rows):
        raise InvalidLayout(
            'A response must be a layout with one response, such as wk.Count("claims"), '
            f"not {brief(layout)}."
        )


def _require_no_weight(layout: Layout) -> None:
    if layout.frequency or layout.survey:
        argument = "frequency" if layout.frequency else "sampling"
        raise InvalidLayout(
            f"The response {layout!r} cannot have its own {argument}=, because that weight "
            f"belongs to the whole row.\nHint: give {argument}= to Rows."
        )
