"""The checks of a family: its methods describe one distribution, and its fits obey the laws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.families import Family, Local, Response
from weightkinds.glm.results import Fit, fit
from weightkinds.layouts import Layout
from weightkinds.records import Amounts, Trials
from weightkinds.testing.checks import Check, Laws, Nonconforming, close, collect_checks, run_all
from weightkinds.testing.laws import fitting_laws
from weightkinds.testing.tables import TableToFit, given_tables, known_family, small_tables
from weightkinds.validation import Dataset

# The points of each grid. This many give an integral to about six digits.
_NODES = 4001
# The error of a central difference is about the square of this.
_RELATIVE_STEP = 1e-4
# The grid of means misses the best one a little, so this share of the largest deviance counts as 0.
_ZERO_DEVIANCE = 1e-3
# An information that is negative by less than this share of the largest is rounding error.
_ZERO_INFORMATION = 1e-9
# A response with a smaller probability adds nothing to a sum, and its score may overflow.
_NEGLIGIBLE_PROBABILITY = 1e-200


def family_checks(
    family: str | Family,
    *,
    data: Dataset[Layout] | Sequence[Dataset[Layout]] | None = None,
    terms: str | None = None,
    rtol: float = 1e-6,
    waive: Mapping[str, str] | None = None,
) -> list[Check]:
    """Every check for each link of a family, to parametrise a test with.

    Args:
        family: An installed family's name, or a family.
        data: Datasets to try the laws on. The default is the kit's own.
        terms: The formula for those datasets. The default has every covariate.
        rtol: How nearly coefficients must agree. A derivative is allowed 100 times it.
        waive: The laws that do not apply, by name, each with the reason.

    Returns:
        The checks. Calling one raises `FitterError` if the family fails it.

    Raises:
        FitterError: If the family does not take the data.
        InvalidOption: If `waive` names no law, or gives no reason.

    >>> print(wk.testing.family_checks("poisson")[0])
    poisson/log, counts: the score is the kernel's slope
    """
    found = known_family(family)
    own = [table for table in small_tables(found.positive) if found.takes(table.records)]
    tables = given_tables(data, terms, None) or own
    if not tables or not all(found.takes(table.records) for table in tables):
        raise Nonconforming(
            f"The family {quote(found.name)} needs data= with records that it takes."
        )
    subjects = []
    for link in found.links:
        for table in own:
            if not table.several_outcomes:
                name = f"{found.name}/{link}, {table.name}"
                subjects.append((name, _FamilyLaws(found, link, table, rtol).laws()))
        for table in tables:
            laws = fitting_laws(partial(_fit, found, link), table, rtol, "It may read the copies.")
            subjects.append((f"{found.name}/{link}, {table.name}", laws))
    return collect_checks(subjects, waive)


def check_family(family: str | Family, **options: Any) -> None:
    """Run `family_checks`, and raise one `FitterError` that says what is probably wrong.

    Args:
        family: An installed family's name, or a family.
        **options: As in `family_checks`.

    Raises:
        FitterError: If any check fails.

    >>> wk.testing.check_family("poisson")
    """
    run_all(f"The family {quote(known_family(family).name)}", family_checks(family, **options))


def _fit(family: Family, link: str, table: TableToFit) -> Fit:
    return fit(table.data, table.terms, family=family, link=link)


class _FamilyLaws:
    """Checks a family's methods against each other on the records of one table.

    Each record has its own η, and extra parameters are held at their first start. Derivatives are
    compared with central differences, and densities are summed or integrated on a grid.
    """

    def __init__(self, family: Family, link: str, table: TableToFit, rtol: float) -> None:
        self.records = records = table.records
        self.family = family.provisional().for_records(records)
        self.link, self.rtol = family.link(link), rtol
        self.response = replace(Response.of_records(records), copies=None)
        self.mean = self.response.average * np.linspace(0.6, 1, len(self.response))
        self.eta = self.link.of(self.mean)

    def laws(self) -> Laws:
        yield "the score is the kernel's slope", self._score
        yield "the observed information is the score's fall", self._observed
        yield "the deviance is twice the kernel's shortfall", self._deviance
        if self.family.pools:
            yield "records pool as it says", self._pools
        if self.family.concave(self.link):
            yield "the kernel is concave as it says", self._concave
        # A family of counts has only a quasi-likelihood for amounts.
        if not (self.family.discrete and isinstance(self.records, Amounts)):
            yield "the kernel is part of the density", self._kernel
            yield "the density is that of a distribution", self._distribution

    @np.errstate(all="ignore")
    def _local(self, eta: Array, response: Response | None = None, observed: bool = False) -> Local:
        return self.family.local(self.link, eta, response or self.response, observed)

    def _slope(self, part: str) -> Array:
        """The derivative by η of one part of `local`, by central differences."""
        step = _RELATIVE_STEP * np.abs(self.eta).max()
        above, below = (getattr(self._local(self.eta + h), part) for h in (step, -step))
        return np.asarray((above - below) / (2 * step))

    def _require(self, a: Any, b: Any, mistake: str) -> None:
        if not close(a, b, 100 * self.rtol) or np.isnan(a).any():
            raise Nonconforming(mistake)

    def _score(self) -> None:
        mistake = "local gives a score that is not the derivative of its kernel by η."
        self._require(self._local(self.eta).score, self._slope("kernel"), mistake)

    def _observed(self) -> None:
        mistake = "With observed=True, the information must be minus the derivative of the score."
        self._require(
            self._local(self.eta, observed=True).information, -self._slope("score"), mistake
        )

    @np.errstate(all="ignore")
    def _deviance(self) -> None:
        here, there = (
            self.family.deviance(self.link, eta, self.response)
            for eta in (self.eta, self.eta[::-1])
        )
        mistake = "The deviance must fall by twice as much as the kernel rises."
        self._require(there - here, 2 * self._rise(), mistake)
        least = self._least_deviance()
        if not np.abs(least).max(initial=0) <= _ZERO_DEVIANCE * here.max():
            raise Nonconforming("The deviance must be 0 at the mean that fits a record best.")

    def _least_deviance(self) -> Array:
        """Over a fine grid of means around a few responses that are not on a bound."""
        low, high = self.family.bounds
        inner = self.response[(low < self.response.y) & (self.response.y < high)][:8]
        means = inner.y * np.geomspace(1 / 8, 8, _NODES)[:, None]
        each = inner[np.tile(np.arange(len(inner)), _NODES)]
        deviance = self.family.deviance(self.link, self.link.of(means.ravel()), each)
        return np.asarray(np.fmin.reduce(deviance.reshape(means.shape)))

    def _rise(self) -> Array:
        """How much higher each record's kernel is at its own η than at another record's."""
        return np.asarray(self._local(self.eta).kernel - self._local(self.eta[::-1]).kernel)

    def _pools(self) -> None:
        response, eta = self.response, np.full_like(self.eta, self.eta[0])
        y, weight = np.array([response.average]), response.weight.sum(keepdims=True)
        pooled = self._local(eta[:1], self._like(y, weight))
        mistake = (
            "It says that it pools, but the scores of records do not add up to that of their mean."
        )
        self._require([self._local(eta).score.sum()], pooled.score, mistake)

    def _concave(self) -> None:
        for factor in (0.02, 0.2, 1, 1.5, 5, 50):
            with np.errstate(all="ignore"):
                eta = self.link.of(self.mean * factor)
            information = self._local(eta, observed=True).information
            if (information < -_ZERO_INFORMATION * np.abs(information).max()).any():
                raise Nonconforming(
                    "It says that it is concave, but it is not, so a fit could miss the maximum."
                )

    @np.errstate(all="ignore")
    def _kernel(self) -> None:
        here, there = (
            self.family.log_density(self.link, eta, self.response, 1.0)
            for eta in (self.eta, self.eta[::-1])
        )
        mistake = "The log density and the kernel must differ only by terms without η."
        self._require(here - there, self._rise(), mistake)

    @np.errstate(all="ignore")
    def _distribution(self) -> None:
        """Sums over the responses that the heaviest record could have had."""
        row = self.response.weight.argmax()
        weight, mean = self.response.weight[row], self.mean[row]
        y, widths = self._responses(weight, mean)
        response, eta = self._like(y, np.full_like(y, weight)), np.full_like(y, self.eta[row])
        dispersion = 1.0 if self.family.discrete else 0.5
        chance = widths * np.exp(self.family.log_density(self.link, eta, response, dispersion))
        _, score, information = self._local(eta, response)
        likely = chance > _NEGLIGIBLE_PROBABILITY
        total, average, variance = (
            chance[likely] @ each[likely] for each in (np.ones_like(y), y, score**2 / dispersion)
        )
        self._require(
            total,
            1,
            "Its probabilities do not add up to 1. It may lose a constant or the dispersion.",
        )
        self._require(average, mean, "The mean of its density is not the mean that the link gives.")
        if not self.family.joint_errors:
            mistake = "The expected information must be the variance of the score."
            self._require(information[likely], np.full(likely.sum(), variance), mistake)

    def _responses(self, weight: float, mean: float) -> tuple[Array, Array]:
        """The nodes and weights of a quadrature over the responses. A point mass has weight 1."""
        if self.family.discrete:
            most = weight if isinstance(self.records, Trials) else 10**4 + 200 * weight * mean
            counts = np.arange(int(most) + 1)
            return counts / weight, np.ones(len(counts))
        if self.family.bounds[0] < 0:
            spread = 1 / np.sqrt(weight)
            steps, width = np.linspace(-20, 20, _NODES, retstep=True)
            return mean + spread * np.sinh(steps), spread * np.cosh(steps) * width
        steps, width = np.linspace(-25, 12, _NODES, retstep=True)
        y = mean * np.exp(steps)
        return (y, y * width) if self.family.positive else (np.r_[0, y], np.r_[1, y * width])

    def _like(self, y: Array, weight: Array) -> Response:
        """A response of the same kind as the table's, with other values."""
        return Response(y, weight, None if self.response.rest is None else 1 - y)
