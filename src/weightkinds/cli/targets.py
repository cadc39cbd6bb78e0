"""The layouts that `convert --to` can name. Each is chosen to suit the data's own columns."""

from collections.abc import Callable
from dataclasses import replace

from weightkinds.cli.inputs import require_one_response
from weightkinds.cli.layout_flags import layout_in
from weightkinds.conversion.converting import expanded_layout
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidOption
from weightkinds.layouts import Bernoulli, Binomial, Categorical, Layout, Multinomial, Proportion
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset

POOLED_FORMS = ("aggregated", "compressed")


def _name(data: Dataset[Layout], roles: list[str], otherwise: str) -> str:
    """The column of the first of these roles that the data have, or else a new name."""
    for role in roles:
        if role in data.layout.roles:
            return data.layout.roles[role]
    return fresh_name(otherwise, data.frame.columns.tolist())


def _binomial(data: Dataset[Layout]) -> Layout:
    # An outcome of 0 or 1 already counts successes. One with labels does not.
    roles = ["successes"] if data.layout.labelled else ["successes", "outcome"]
    successes = _name(data, roles, otherwise="successes")
    trials = _name(data, ["trials"], otherwise="trials")
    return Binomial(successes, trials=trials, frequency=data.layout.frequency)


def _proportion(data: Dataset[Layout]) -> Layout:
    trials = _name(data, ["trials"], otherwise="trials")
    shares = fresh_name("proportion", [*data.covariates, trials, data.layout.frequency])
    return Proportion(shares, trials=trials, frequency=data.layout.frequency)


def _weighted_bernoulli(data: Dataset[Layout]) -> Layout:
    frequency = _name(data, ["frequency"], otherwise="frequency")
    if isinstance(data.layout, Bernoulli) and not data.layout.sampling:
        return replace(data.layout, frequency=frequency)
    return Bernoulli(_name(data, ["successes"], otherwise="outcome"), frequency=frequency)


def _multinomial(data: Dataset[Layout]) -> Layout:
    if not isinstance(data.layout, Categorical | Multinomial):
        return Multinomial(
            [fresh_name(n, data.covariates) for n in ("failures", "successes")],
            frequency=data.layout.frequency,
        )
    return replace(data.layout.aggregated(data.covariates), frequency=data.layout.frequency)


def _weighted_categorical(data: Dataset[Layout]) -> Layout:
    layout = data.layout if isinstance(data.layout, Categorical) else _multinomial(data)
    frequency = _name(data, ["frequency"], otherwise="frequency")
    return replace(layout.expanded(data.covariates), frequency=frequency)


_TARGETS: dict[str, Callable[[Dataset[Layout]], Layout]] = {
    "binomial": _binomial,
    "proportion": _proportion,
    "weighted-bernoulli": _weighted_bernoulli,
    "multinomial": _multinomial,
    "weighted-categorical": _weighted_categorical,
}


def is_layout_file(to: str) -> bool:
    return to.lower().endswith(".toml")


def target_chooser(to: str) -> Callable[[Dataset[Layout]], Layout]:
    """The function that gives the target layout for some data."""
    if is_layout_file(to):
        layout = layout_in(to)
        return lambda data: layout
    if to == "expanded":
        return expanded_layout
    if to not in _TARGETS:
        known = listing(["expanded", *_TARGETS, *POOLED_FORMS])
        raise InvalidOption(f"--to must be one of {known} or a .toml file, not {quote(to)}.")

    def choose(data: Dataset[Layout]) -> Layout:
        require_one_response(data.layout, f"--to {to}")
        return _TARGETS[to](data)

    return choose
