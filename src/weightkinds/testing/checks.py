"""Collect the checks of a plugin, leave out the waived ones, and report the failures."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from weightkinds.display import quote, suggestion
from weightkinds.errors import FitterError, InvalidOption, WeightKindsError

Laws: TypeAlias = Iterator[tuple[str, Callable[[], object]]]


class Nonconforming(FitterError, AssertionError):
    """A failed check, which a test runner takes for a failed assertion."""


@dataclass(frozen=True)
class Check:
    """One check of one plugin. Calling it raises `FitterError` if the plugin fails.

    Attributes:
        name: The model and the law, as in "poisson/log: zero equals absence".
        run: The work of the check.

    >>> wk.testing.fitter_checks("native")[0]()
    """

    name: str
    run: Callable[[], object] = field(repr=False)

    def __call__(self) -> None:
        try:
            self.run()
        except Nonconforming:
            raise
        except (WeightKindsError, NotImplementedError) as error:
            raise Nonconforming(str(error)) from error

    def __str__(self) -> str:
        return self.name


def collect_checks(
    subjects: Iterable[tuple[str, Laws]], waive: Mapping[str, str] | None
) -> list[Check]:
    """A check for each law of each subject, but for those waived by their name or the law's."""
    found = [(law, Check(f"{name}: {law}", run)) for name, laws in subjects for law, run in laws]
    waive = {} if waive is None else waive
    if not isinstance(waive, Mapping) or not all(
        isinstance(reason, str) and reason.strip() for reason in waive.values()
    ):
        raise InvalidOption('waive= gives a reason for each law, as in {"its name": "why not"}.')
    for name in waive:
        if not any(name in (law, check.name) for law, check in found):
            hint = suggestion(name, dict(found), "laws")
            raise InvalidOption(f"There is no law {quote(name)} to waive here.\n{hint}")
    return [check for law, check in found if law not in waive and check.name not in waive]


def run_all(subject: str, checks: Sequence[Check]) -> None:
    """Raise one error that has each cause of failure, and the checks that it failed."""
    failures: dict[str, list[str]] = {}
    for check in checks:
        try:
            check()
        except Nonconforming as failure:
            failures.setdefault(str(failure), []).append(check.name)
    if failures:
        lines = [f"{subject} fails {sum(map(len, failures.values()))} of {len(checks)} checks."]
        for cause, names in failures.items():
            lines += [cause, *(f"  {name}" for name in names)]
        raise Nonconforming("\n".join(lines))


def close(a: ArrayLike, b: ArrayLike, rtol: float) -> bool:
    """Whether they agree, to this share of the largest finite value."""
    first, second = np.asarray(a, float), np.asarray(b, float)
    size = np.abs(first[np.isfinite(first)]).max(initial=0)
    return first.shape == second.shape and np.allclose(
        first, second, rtol=0, atol=rtol * size, equal_nan=True
    )
