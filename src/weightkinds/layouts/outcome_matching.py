"""Which outcome of one layout is which outcome of another.

Outcomes are matched by name if both layouts have the same names, and otherwise by position.
Matching by position is refused if it would give one outcome's name to another outcome.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from unicodedata import normalize

from weightkinds.display import cell, quote
from weightkinds.errors import InexactConversion
from weightkinds.layouts.layout import Layout
from weightkinds.records import Label, Trials, refuse

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def match_outcomes(target: Layout, source: Layout) -> list[int]:
    """The position in the source of each of the target's outcomes."""
    ours, theirs = target.outcomes, source.outcomes
    if len(ours) != len(theirs):
        raise refuse(
            f"convert {len(theirs)} outcomes to {len(ours)}",
            f"an outcome would be {'lost' if len(ours) < len(theirs) else 'invented'}",
            "give both layouts the same outcomes",
        )
    in_order = list(range(len(ours)))
    for spelling in (str, _normal_name):
        known = {spelling(label): at for at, label in enumerate(theirs) if label is not None}
        found = [None if label is None else known.get(spelling(label)) for label in ours]
        positions = [position for position in found if position is not None]
        if sorted(positions) == in_order:
            if positions != in_order:
                _refuse_ambiguous_codes(target, source)
            return positions
    _refuse_moved_names(target, source, found)
    for layout, other in ((target, source), (source, target)):
        _refuse_success_as_failure(layout, other)
    return in_order


def is_reordered(target: Layout, source: Layout) -> bool:
    """Whether the target lists the source's outcomes in another order."""
    positions = match_outcomes(target, source)
    return positions != sorted(positions)


def require_same_outcomes(first: Layout, other: Layout) -> None:
    """Refuse to stack two tables if that would rename an outcome, or swap the success."""
    ours, theirs = set(_normal_names(first)), set(_normal_names(other))
    swapped = _declares_success(first) and _declares_success(other) and is_reordered(first, other)
    # Of two outcomes, each layout says which is the success, so their names may all differ.
    overlap = first.labelled and other.labelled and not ours.isdisjoint(theirs)
    must_match = len(first.outcomes) > 2 or overlap
    if swapped or (must_match and not ours <= theirs):
        raise refuse(
            f"stack {first!r} and {other!r}",
            "one outcome would be taken for another",
            "declare the same outcomes in both. If they only have other names, convert first",
        )


def require_matched_alike(target: Layout, sources: Mapping[str, Layout]) -> None:
    """Refuse to stack responses whose outcomes would reach the target in different ways.

    Each response may match the target when taken alone, one by name and another by position.
    """
    orders = {name: match_outcomes(target, source) for name, source in sources.items()}
    first = next(iter(sources))
    names = set(_normal_names(target))
    # Where no outcome is the success, the same names may be listed in any order.
    order_is_free = all(
        not _declares_success(source) and set(_normal_names(source)) == names
        for source in sources.values()
    )
    seen: dict[str | Decimal, tuple[str, int]] = {}
    for name, source in sources.items():
        if orders[name] != orders[first] and not order_is_free:
            raise _mixed_outcomes(first, name)
        for outcome, place in _places_of_names(source, orders[name]).items():
            earlier, earlier_place = seen.setdefault(outcome, (name, place))
            if place != earlier_place:
                raise _mixed_outcomes(earlier, name)


def _places_of_names(source: Layout, order: list[int]) -> dict[str | Decimal, int]:
    """Where each named outcome goes. Beside a declared success, a number is only a code."""
    places = {}
    for place, position in enumerate(order):
        label = source.outcomes[position]
        if label is not None and not (_declares_success(source) and _is_code(_normal_name(label))):
            places[_normal_name(label)] = place
    return places


def _mixed_outcomes(first: str, other: str) -> InexactConversion:
    return refuse(
        f"stack the responses {quote(first)} and {quote(other)}",
        "one outcome would be taken for another",
        "list the outcomes in the same order in every response and in the result",
    )


def _refuse_ambiguous_codes(target: Layout, source: Layout) -> None:
    """In a column with another name, a code such as 1 may mean the same outcome or the other."""
    if not (_declares_success(target) and _declares_success(source)):
        return
    if target.response != source.response and all(map(_is_code, _normal_names(source))):
        raise refuse(
            f"convert {source!r} to {target!r}",
            "their successes have opposite codes, so it is not clear whether the codes or the "
            "successes must stay the same",
            f"to keep the codes, keep the column's name {quote(source.response)}. To keep the "
            "successes, convert to a Binomial first",
        )


def _refuse_moved_names(target: Layout, source: Layout, found: list[int | None]) -> None:
    """A name that both layouts use must have the same position in both."""
    # Where a layout says which is the success, its numbers are only codes, as in 0/1 beside 1/2.
    has_codes = _declares_success(target) or _declares_success(source)
    for position, (label, in_source) in enumerate(zip(target.outcomes, found, strict=True)):
        if label is None or in_source in (None, position):
            continue
        if not (has_codes and _is_code(_normal_name(label))):
            raise _unmatched(
                f"{cell(label)} would be given the counts of another outcome, and its own be lost"
            )


def _refuse_success_as_failure(layout: Layout, other: Layout) -> None:
    """Two things name a success although they are not declared: a 1, and the outcome's column."""
    if len(layout.outcomes) != 2:
        return
    if not _declares_success(layout) and _normal_names(layout) == [1, 0]:
        raise _unmatched(f"{cell(layout.outcomes[0])} would count as the failure")
    column, failure = layout.roles.get("outcome"), other.outcomes[0]
    if column and failure is not None and _normal_name(column) == _normal_name(failure):
        raise _unmatched(f"{quote(column)} names the success in one, and the failure in the other")


def _declares_success(layout: Layout) -> bool:
    return layout.record_type is Trials


def _is_code(name: str | Decimal) -> bool:
    return isinstance(name, Decimal)


def _normal_name(label: Label) -> str | Decimal:
    """What 1, 1.0, True and the column "1" have in common, or "Yes" and "yes"."""
    text = normalize("NFC", str(label)).strip().casefold()
    text = {"false": "0", "true": "1"}.get(text, text)
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _normal_names(layout: Layout) -> list[str | Decimal]:
    return [_normal_name(label) for label in layout.outcomes if label is not None]


def _unmatched(why: str) -> InexactConversion:
    return refuse(
        "match outcomes by position, as their names differ",
        why,
        "give the outcomes the same names, or list them in the same order. Of two, the second is "
        "the success",
    )
