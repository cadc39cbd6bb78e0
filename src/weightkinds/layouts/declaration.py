"""Values whose arguments name columns: layouts, and the survey designs inside them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from functools import cache
from inspect import Parameter, Signature
from typing import Any, Literal, NamedTuple, Self, get_type_hints

import numpy as np

from weightkinds.caching import cached_property
from weightkinds.display import cell, kind_of, listing, quote, suggestion
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.rules.rule import Domain

_MAX_VALUES_SHOWN = 12


@dataclass(frozen=True)
class Setting:
    """Annotates an argument of a layout. The command line makes a flag of each.

    Args:
        help: The help text of the flag.

    >>> wk.Proportion.settings()["percent"]
    Setting(help='The shares run from 0 to 100.')
    """

    help: str


@dataclass(frozen=True)
class Role(Setting):
    """Annotates an argument of a layout that names a column.

    Args:
        help: The help text of the argument's flag.
        domain: The numbers that the column may hold, or `"label"` for values of any type.
        hint: The hint for a fraction in a count, a weight that is not positive, or a missing label.
        may_be_missing: Whether the layout has its own rule for missing values here.
        empties: Whether a row with 0 here holds no information.
        meaning: What a weight claims. It follows the column's name in the summary of a fit.
        is_size: Whether the column holds the row's trials or exposure.
        many: Whether the argument is a list of columns.
        detailed_by: A class whose instance may be given in place of the column's name.
        is_total: Whether the column holds a total that adds up when rows are pooled.

    >>> wk.Binomial("killed", trials="n").role("n").meaning
    'counts binomial trials'
    """

    domain: Domain | Literal["label"]
    # These are left out of the repr, which `help` prints for every argument of a layout.
    hint: str = field(default="", repr=False)
    may_be_missing: bool = field(default=False, repr=False)
    empties: bool = field(default=False, repr=False)
    meaning: str = field(default="", repr=False)
    is_size: bool = field(default=False, repr=False)
    many: bool = field(default=False, repr=False)
    detailed_by: type["Declaration"] | None = field(default=None, repr=False)
    is_total: bool = field(default=False, repr=False)

    @property
    def adds_up(self) -> bool:
        """Whether `aggregate` sums the column. Only such a column can serve several responses."""
        return self.is_size or self.is_total


class ColumnUse(NamedTuple):
    """A column, the argument that names it, and its role."""

    argument: str
    column: str
    role: Role


class _ShortSignature:
    """The signature that `help` shows: the arguments and defaults, without their annotations."""

    def __get__(self, instance: object, owner: type["Declaration"]) -> Signature:
        # The sort is stable, so it only moves the frequency, which every layout has, to the end.
        arguments = sorted(fields(owner), key=lambda each: (each.kw_only, each.name == "frequency"))
        return Signature([_parameter(each) for each in arguments if each.init])


def _parameter(argument: Field[Any]) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if argument.kw_only else Parameter.POSITIONAL_OR_KEYWORD
    default = Parameter.empty if argument.default is MISSING else argument.default
    return Parameter(argument.name, kind, default=default)


@dataclass(frozen=True, repr=False)
class Declaration:
    """A frozen dataclass in which every field is annotated with a `Setting` or a `Role`."""

    __signature__ = _ShortSignature()

    def __post_init__(self) -> None:
        optional = {each.name for each in fields(self) if each.default is None}
        for argument, role in self._role_settings().items():
            value = getattr(self, argument)
            if not (value is None and argument in optional):
                self.settle(argument, _checked(argument, role, value))
        uses = defaultdict(list)
        for use in self.column_uses():
            uses[use.column].append(f"{use.argument}=")
        for name, arguments in uses.items():
            if len(arguments) > 1:
                both = " and ".join(arguments)
                raise InvalidLayout(f"The column {quote(name)} cannot be both {both}.")

    def settle(self, argument: str, value: object) -> None:
        """For `__post_init__`: store an argument in its plain form.

        Args:
            argument: The name of the field.
            value: What to store.
        """
        object.__setattr__(self, argument, value)

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        """The constructor's arguments, the response first.

        Returns:
            The annotation of each argument, by name.
        """
        return _settings(cls)  # type: ignore[arg-type]

    @classmethod
    def required(cls) -> list[str]:
        """The arguments that have no default.

        Returns:
            Their names.
        """
        return [each.name for each in fields(cls) if each.default is MISSING]

    @property
    def roles(self) -> dict[str, str]:
        """The column that each argument names. Parts are keyed `counts[0]` or `sampling.strata`."""
        return {use.argument: use.column for use in self._by_column.values()}

    @property
    def columns(self) -> tuple[str, ...]:
        """The role columns, the response first."""
        return tuple(self._by_column)

    def role(self, column: str) -> Role:
        """The role of a column.

        Args:
            column: One of `columns`.

        Returns:
            The annotation of the argument that names it.

        >>> wk.Count("claims").role("claims").domain
        'count'
        """
        return self._by_column[column].role

    def use_of(self, column: str) -> ColumnUse:
        """The argument that names one of those columns, and its role.

        Args:
            column: One of `columns`.

        Returns:
            The argument, the column and the role.
        """
        return self._by_column[column]

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same declaration with other column names.

        Args:
            names: The new name of each column that changes.

        Returns:
            A copy of the same class.

        Raises:
            InvalidLayout: Two columns would have one name.

        >>> wk.Binomial("killed", trials="n").renamed({"n": "exposed"})
        Binomial("killed", trials="exposed")
        """

        def rename(value: Any) -> Any:
            if isinstance(value, Declaration):
                return value.renamed(names)
            if isinstance(value, tuple):
                return tuple(map(rename, value))
            return names.get(value, value)

        renamed = {argument: rename(getattr(self, argument)) for argument in self._role_settings()}
        return replace(self, **renamed)

    def to_dict(self) -> dict[str, Any]:
        """The arguments that differ from their defaults, as values that JSON can hold.

        Returns:
            The value of each such argument, by name.
        """

        def plain(value: Any) -> Any:
            if isinstance(value, Declaration):
                return value.to_dict()
            return list(value) if isinstance(value, tuple) else value

        return {argument: plain(value) for argument, value in self._given().items()}

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Call the constructor with stored arguments, which may be misspelt or incomplete.

        Args:
            arguments: The arguments, as `to_dict` gives them, without a `kind`.

        Returns:
            An instance of this class.

        Raises:
            InvalidLayout: An argument is unknown, absent or wrong.
        """
        given = dict(arguments)
        for key, value in arguments.items():
            setting = cls.settings().get(key)
            if setting is None:
                hint = suggestion(key, cls.settings(), "arguments")
                raise InvalidLayout(f"{cls.__name__} has no argument {quote(key)}.\n{hint}")
            if isinstance(setting, Role) and setting.detailed_by and isinstance(value, Mapping):
                given[key] = setting.detailed_by.from_arguments(value)
        if absent := [name for name in cls.required() if name not in given]:
            raise InvalidLayout(f"{cls.__name__} also needs {listing(absent)}.")
        return cls(**given)

    def __repr__(self) -> str:
        def shown(value: object) -> str:
            return f"[{cells(value)}]" if isinstance(value, tuple) else cell(value)

        first = next(iter(self.settings()))
        arguments = [
            shown(value) if argument == first else f"{argument}={shown(value)}"
            for argument, value in self._given().items()
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _given(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
        values = {argument: getattr(self, argument) for argument in self.settings()}
        return {argument: v for argument, v in values.items() if v != defaults[argument]}

    def _role_settings(self) -> dict[str, Role]:
        return {name: role for name, role in self.settings().items() if isinstance(role, Role)}

    @cached_property
    def _by_column(self) -> dict[str, ColumnUse]:
        return {use.column: use for use in self.column_uses()}

    def column_uses(self) -> Iterator[ColumnUse]:
        """Each column that an argument names, the response first.

        Yields:
            The argument, the column and the role.
        """
        for argument, role in self._role_settings().items():
            value = getattr(self, argument)
            if isinstance(value, Declaration):
                first, *details = value.column_uses()
                yield ColumnUse(argument, first.column, role)
                yield from (use._replace(argument=f"{argument}.{use.argument}") for use in details)
            elif isinstance(value, tuple):
                yield from (
                    ColumnUse(f"{argument}[{i}]", name, role) for i, name in enumerate(value)
                )
            elif value is not None:
                yield ColumnUse(argument, value, role)


@cache
def _settings(cls: type[Declaration]) -> dict[str, Setting]:
    hints = get_type_hints(cls, include_extras=True)
    names = sorted((each.name for each in fields(cls)), key=lambda name: name == "frequency")
    settings = {}
    for name in names:
        notes = getattr(hints[name], "__metadata__", ())
        if not (found := [note for note in notes if isinstance(note, Setting)]):
            raise InvalidLayout(
                f"{cls.__name__}.{name} must be Annotated with a wk.Role or a wk.Setting."
            )
        settings[name] = found[0]
    return settings


def _checked(argument: str, role: Role, value: object) -> object:
    if role.detailed_by and isinstance(value, role.detailed_by):
        return value
    if not role.many:
        return _column_name(value, f"{argument}= must be the name of a column")
    demand = f"Each of {argument}= must be the name of a column"
    return tuple(_column_name(each, demand) for each in listed(argument, value, "columns"))


def _column_name(value: object, demand: str) -> str:
    if not (isinstance(value, str) and value):
        raise InvalidLayout(
            f"{demand}, not {brief(value)}.\nHint: a layout names columns and holds no data."
        )
    return str.__str__(value)


def listed(argument: str, value: object, noun: str) -> tuple[Any, ...]:
    """The members of an argument that is a list in a definite order."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Set | Mapping):
        raise InvalidLayout(f"{argument}= must be a list of {noun}, not {brief(value)}.")
    return tuple(value)


def cells(values: Sequence[object]) -> str:
    """The values with commas between them, and without the middle ones if they are many."""
    shown = [cell(value) for value in values]
    if len(shown) > _MAX_VALUES_SHOWN:
        shown = [*shown[:3], "...", shown[-1]]
    return ", ".join(shown)


def brief(value: object) -> str:
    """A wrong argument, for a message: a scalar as it is, and anything else by its type."""
    return cell(value) if np.isscalar(value) or value is None else kind_of(value)


def require_flag(argument: str, value: object) -> None:
    """Refuse an option that is not a boolean."""
    if not isinstance(value, bool):
        raise InvalidOption(f"{argument}= must be True or False, not {brief(value)}.")


def positive_number(argument: str, value: Any) -> int | float:
    """The argument as a plain number, and as an integer if it is whole."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e308:
        raise InvalidOption(f"{argument}= must be a finite number above 0, not {brief(value)}.")
    return int(value) if value % 1 == 0 and value < 2**53 else float(value)
