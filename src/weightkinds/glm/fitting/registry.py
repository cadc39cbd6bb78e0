"""The installed fitters, and whether one can fit a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from weightkinds.display import Readable, kind_of, listing, printable, quote
from weightkinds.errors import (
    FitterError,
    InvalidOption,
    Unsupported,
)
from weightkinds.families.registry import FAMILIES
from weightkinds.glm.fitting import native
from weightkinds.glm.fitting.contract import Fitter, Support
from weightkinds.glm.fitting.settings import in_words, read_settings, settings_of, with_settings
from weightkinds.hooks import Registry
from weightkinds.records import Records

_BUNDLED_PLUGINS = ("firth", "glum", "lightgbm", "meta", "mixed", "sklearn", "statsmodels")


@dataclass(frozen=True, repr=False)
class FitterInfo(Readable):
    """An installed fitter, or why it cannot be used.

    Attributes:
        name: The fitter's name, or that of the entry point that failed.
        source: The distribution that it comes from.
        fitter: The fitter itself, unless there is an error.
        error: What went wrong, if anything did.

    >>> wk.fitters()["native"].source
    'weightkinds'
    """

    name: str
    source: str
    fitter: Fitter | None = None
    error: str | None = None

    @property
    def supports(self) -> Support | None:
        """What it can fit."""
        return self.fitter.supports if self.fitter else None

    def to_dict(self) -> dict[str, Any]:
        """Give the same as JSON data.

        Returns:
            The `source`, what it `supports`, its default `settings`, and any `error`.

        >>> wk.fitters()["native"].to_dict()["supports"]["estimator"]
        'ml'
        """
        supports = settings = None
        if self.fitter is not None:
            supports = {
                name: sorted(value) if isinstance(value, frozenset) else value
                for name, value in vars(self.fitter.supports).items()
            }
            settings = settings_of(self.fitter)
        return {
            "source": self.source,
            "supports": supports,
            "settings": settings,
            "error": self.error,
        }

    def __str__(self) -> str:
        title = f"{printable(self.name)} (from {printable(self.source)})"
        if self.fitter is None:
            return f"{title} cannot be used: {self.error}"
        supports = self.fitter.supports
        traits = [
            "maximum likelihood" if supports.estimator == "ml" else printable(supports.estimator),
            "with offsets" if supports.offset else "without offsets",
        ]
        if supports.groups:
            traits.append("needs groups")
        if supports.records is not None:
            traits.append("only " + " or ".join(map(printable, sorted(supports.records))))
        if not supports.summary:
            traits.append("no Summary")
        lines = [f"{title}: {', '.join(traits)}"]
        for family, models in groupby(sorted(supports.models), key=lambda model: model[0]):
            lines.append(printable(f"  {family}: {', '.join(link for _, link in models)}"))
        if settings := settings_of(self.fitter):
            lines.append(f"  settings: {in_words(settings)}")
        return "\n".join(lines)


def fitters() -> dict[str, FitterInfo]:
    """List the installed fitters.

    Returns:
        Each by its name, with what it supports or why it failed to load.

    >>> wk.fitters()["native"].supports.estimator
    'ml'
    """
    return {
        name: FitterInfo(found.name, found.source, found.value, found.error)
        for name, found in _REGISTRY.search().items()
    }


def _checked(fitter: Any) -> Fitter:
    if isinstance(fitter, type):
        raise FitterError(f"A fitter is an instance: write {fitter.__name__}().")
    if not (
        isinstance(getattr(fitter, "name", None), str)
        and isinstance(getattr(fitter, "supports", None), Support)
        and callable(getattr(fitter, "solve", None))
    ):
        raise FitterError(
            f"Expected a fitter, not {kind_of(fitter)}. A fitter has a name, a wk.Support called "
            "supports, and a method solve(problem)."
        )
    checked: Fitter = fitter
    return checked


_REGISTRY: Registry[Fitter] = Registry(
    "weightkinds_fitters",
    "fitter",
    built_in=lambda: native,
    name_of=lambda fitter: _checked(fitter).name,
    error=FitterError,
)


def find(fitter: str | Fitter) -> Fitter:
    """The fitter of this name, or this fitter itself."""
    if not isinstance(fitter, str):
        return _checked(fitter)
    found = _REGISTRY.get(fitter)
    if found is None:
        hint = ""
        if fitter in _BUNDLED_PLUGINS:
            hint = f"\nHint: in a clone of weightkinds, run: pip install . ./plugins/{fitter}"
        known = listing(_REGISTRY.working())
        raise InvalidOption(f"There is no fitter {quote(fitter)}. Installed: {known}.{hint}")
    return found


def configured(fitter: str | Fitter, options: Iterable[str]) -> Fitter:
    """The fitter, with the settings that texts of the form NAME=VALUE give."""
    found = find(fitter)
    return with_settings(found, read_settings(found, options))


def require_support(
    fitter: Fitter,
    family: str,
    link: str,
    offset: bool,
    *,
    groups: bool = False,
    records: Records | None = None,
) -> None:
    """Refuse what the fitter does not claim, and name the fitters that do."""

    def obstacle(supports: Support) -> str | None:
        if not supports.covers(family, link, offset=offset):
            model = f"{printable(family)} model with the {printable(link)} link"
            return f"cannot fit a {model}{' and an offset' if offset else ''}"
        if groups and not supports.groups:
            return "has no model for groups=. For cluster-robust standard errors, pass cluster="
        if records is None:
            return None
        if not takes(supports, family, records):
            if supports.records is None:
                return "fits this model to counts, and does not say that it takes amounts"
            kinds = " or ".join(map(_kind_in_words, sorted(supports.records)))
            return f"takes only {kinds}, and these are {_kind_in_words(_kind(records))}"
        if records.scatter is not None and not supports.summary:
            return "needs each value, and a Summary has only their mean, n and sd"
        return None

    name = quote(fitter.name)
    if reason := obstacle(fitter.supports):
        able = [
            other_name
            for other_name, other in _REGISTRY.working().items()
            if not obstacle(other.supports) and other.supports.groups == groups
        ]
        hint = f"these can: {listing(able)}" if able else "no installed fitter can"
        raise Unsupported(f"The fitter {name} {reason}.\nHint: {hint}.")
    if fitter.supports.groups and not groups:
        raise InvalidOption(
            f"The fitter {name} needs groups=, the column that says which rows belong together."
        )


def takes(supports: Support, family: str, records: Records) -> bool:
    """Whether a fitter takes records of this kind."""
    if supports.records is not None:
        return _kind(records) in supports.records
    if supports.estimator == "ml" or _kind(records) != "amounts":
        return True
    # Standard errors that a fitter computes for counts would be far too small for amounts of money.
    return not getattr(FAMILIES.get(family), "discrete", False)


def _kind(records: Records) -> str:
    """The name of these records in `Support.records`."""
    kind = type(records).__name__.lower()
    return "known_variance" if kind == "values" and records.known_dispersion else kind


def _kind_in_words(kind: str) -> str:
    words = {
        "known_variance": "values with a known variance= or standard_error=",
        "values": "values of unknown variance",
    }
    return words.get(kind, printable(kind))
