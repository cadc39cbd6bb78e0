"""The installed fitters, and whether one can fit a model."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from weightkinds.display import Readable, kind_of, listing, printable, quote
from weightkinds.errors import FitterError, InvalidModel, Unsupported
from weightkinds.fitting import native
from weightkinds.fitting.contract import Fitter, Support
from weightkinds.hooks import Registry


@dataclass(frozen=True, repr=False)
class FitterInfo(Readable):
    """An installed fitter, or why it cannot be used.

    Attributes:
        name: The fitter's name, or that of the entry point that failed.
        source: The distribution that it comes from.
        fitter: The fitter itself, unless there is an error.
        error: What went wrong, if anything did.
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
        """The same as plain values."""
        supports = self.supports and vars(self.supports) | {"models": sorted(self.supports.models)}
        return {"source": self.source, "supports": supports, "error": self.error}

    def __str__(self) -> str:
        title = f"{printable(self.name)} (from {printable(self.source)})"
        if self.supports is None:
            return f"{title} cannot be used: {self.error}"
        estimator = self.supports.estimator
        estimator = "maximum likelihood" if estimator == "ml" else printable(estimator)
        lines = [f"{title}: {estimator}, {'with' if self.supports.offset else 'without'} offsets"]
        for family, models in groupby(sorted(self.supports.models), key=lambda model: model[0]):
            lines.append(f"  {family}: {', '.join(link for _, link in models)}")
        return "\n".join(lines)


def fitters() -> dict[str, FitterInfo]:
    """The installed fitters by name, with what each supports or why it failed to load.

    >>> wk.fitters()["native"].supports.estimator
    'ml'
    """
    found = _REGISTRY.search().items()
    return {name: FitterInfo(it.name, it.source, it.value, it.error) for name, it in found}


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
        if fitter in ("firth", "glum", "sklearn", "statsmodels"):
            hint = f"\nHint: in a clone of weightkinds, run: pip install . ./plugins/{fitter}"
        known = listing(_REGISTRY.working())
        raise InvalidModel(f"There is no fitter {quote(fitter)}. Installed: {known}.{hint}")
    return found


def require_support(fitter: Fitter, family: str, link: str, offset: bool) -> None:
    if fitter.supports.covers(family, link, offset=offset):
        return
    able = [
        name
        for name, each in _REGISTRY.working().items()
        if each.supports.covers(family, link, offset=offset)
    ]
    raise Unsupported(
        f"The fitter {quote(fitter.name)} cannot fit a {family} model with the {link} link"
        f"{' and an offset' if offset else ''}.\nHint: these can: {listing(able)}."
    )
