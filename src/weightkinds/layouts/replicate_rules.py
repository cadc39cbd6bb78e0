"""Rules that find replicate weights which are not what their survey declares.

Each method of replication leaves a pattern in a row's ratios of replicate weight to full weight:

    jk1                     one 0, and R/(R − 1) in all the others
    stratified jackknife    one 0, n/(n − 1) in the stratum's other n − 1 replicates, else 1
    brr                     0 in half of the replicates, and 2 in the others
    Fay's brr               ρ in half of the replicates, and 2 − ρ in the others
    sdr                     1 in half of the replicates, and 1 ± 0.71 in the others
    bootstrap               0 in about 37% of the replicates, and else a multiple of n/(n − 1)

Calibration, rounding and units that were drawn with certainty blur these patterns, so no single
row decides. A row votes +1 if it clearly contradicts the declaration, −1 if it clearly confirms
it, and otherwise 0. A rule is broken if the sum is above 0. Votes add up over blocks of rows, and
they compare no row with another, so a subpopulation votes as its rows do in the whole sample.

Reference: Wolter (2007), Introduction to Variance Estimation, 2nd edition, chapters 3 and 4.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.rules.rule import Rule

ARE_WEIGHTS, MATCH_METHOD = "replicates-are-weights", "replicates-match-method"

# Given the weights and a matrix of rows by replicates, marks the rows that contradict a
# declaration and the rows that confirm it.
Evidence: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

# A block is judged by about this many of its rows, so the rules cost almost nothing.
_VOTERS = 1000
# With fewer replicates, a method can give a row the pattern of a jackknife by chance.
_MIN_REPLICATES = {"jk1": 4, "brr": 4, "sdr": 8, "bootstrap": 16}
# A row's multipliers average about 1. Their standard deviation is about 1 at most, in a bootstrap.
_MULTIPLIER_MEANS, _MULTIPLIER_SDS = (0.4, 2.0), (0.01, 2.0)
_ALWAYS_DOUBLED = (1.5, 3.0)  # The ratio 2, as calibration can leave it.
# Successive differences leave a weight unchanged in half of the replicates. After calibration, at
# least this share of them is within this relative distance.
_SDR_UNCHANGED_SHARE, _UNCHANGED = 0.4, 0.15
# How many standard errors apart two means must be to differ beyond any doubt.
_STANDARD_ERRORS = 6
# A standard error from R values is itself uncertain, so this number over R³ is added to that gap.
_FEW_REPLICATES_ALLOWANCE = 640
# Calibration moves the weight of a unit drawn with certainty by less than this share. Fay's
# method moves every weight by 1 − ρ, which is more for the usual ρ of 0.3 to 0.7.
_CALIBRATION_SWING = 0.25
# Ratios that agree to this share are equal, except for rounding in the file.
_ROUNDING = 0.01
# The share of a row's squared distance from the jk1 pattern that may be left by the stratified
# pattern. It is divided by n − 1, because calibration can imitate the pattern of a large stratum.
_UNEXPLAINED = 0.2
# With fewer replicates than this, a pattern can arise by chance, so the match must be closer.
_ENOUGH_REPLICATES = 16
# Apart from the 0, a jackknife's Σ (ratio − 1)² is at most 1. Calibration adds a little.
_JACKKNIFE_SQUARES = 1.5
# The mean of (ratio − 1)² is 0.25 for successive differences, and about 1 for half-samples and
# for the bootstrap.
_MAX_SDR_SQUARE = 0.7
# Below this size, weights that were rounded to whole numbers can imitate another pattern.
_SMALL_WHOLE_WEIGHT = 5
# A number of clusters that is worked out from a rounded ratio may be this far from a whole number.
_CLUSTER_COUNT_ERROR = 0.1
# A jackknife with more clusters than this many times its replicates is not recognised. Its ratios
# are so near 1 that rounding could have made them.
_MAX_CLUSTERS_PER_REPLICATE = 10


def replicate_rules(weight: str, replicates: tuple[str, ...], method: str | None) -> list[Rule]:
    """The rules for these columns. `method` is None if no method sets the variance's scale."""

    def rule(code: str, demand: str, evidence: Evidence, hint: str) -> Rule:
        columns, vote = (weight, *replicates), Vote(evidence)
        return Rule(code, columns, demand, vote, hint, subject="table", new_data_only=True)

    rules = [
        rule(
            ARE_WEIGHTS,
            f"replicate weights must be complete weights, of about the size of {quote(weight)}",
            _multipliers,
            f"these average about 1, so they look like multipliers. Multiply each of them by "
            f"{quote(weight)} first.",
        )
    ]
    if method is not None and len(replicates) >= _MIN_REPLICATES[method]:
        demand, evidence = _METHODS[method]
        demand = f"with method={quote(method)}, {demand}"
        rules.append(rule(MATCH_METHOD, demand, evidence, _hint(method, len(replicates))))
    return rules


def _hint(method: str, count: int) -> str:
    """The likely true declarations of weights that do not match the `method`."""
    jackknife = 'If each row has one weight of 0, they are a jackknife: declare method="jk1"'
    stratified = (
        "give scale= a list with (n - 1) / n for each replicate, where its stratum has n clusters"
    )
    fay = (
        "If the weights rise and fall, but not to 0, as in Fay's method, give "
        f'scale=1 / ({count} * (1 - rho) ** 2), or method="sdr" for successive differences.'
    )
    half_samples = 'If each row has many weights of 0, the method is "brr" or "bootstrap".'
    any_jackknife = f"{jackknife}, or with strata {stratified}."
    causes = {
        "jk1": [
            "Check that replicates= names every column.",
            f"For a stratified jackknife, {stratified}.",
            fay,
            half_samples,
        ],
        "brr": [fay, any_jackknife],
        "sdr": [any_jackknife, half_samples],
        "bootstrap": [any_jackknife],
    }
    return " ".join(["the survey's guide gives the method or the scale.", *causes[method]])


@dataclass(frozen=True)
class Vote:
    """The test of a rule. Called with a whole table's columns, it says if the rule is broken."""

    evidence: Evidence

    def __call__(self, weight: Array, *replicates: Array) -> bool:
        return self.count(weight, *replicates) > 0

    def count(self, weight: Array, *replicates: Array) -> float:
        """The sum of a block's votes, estimated from evenly spaced rows of the subpopulation."""
        rows = np.flatnonzero(weight > 0)
        if not len(rows):
            return 0.0
        voters = rows[np.linspace(0, len(rows) - 1, min(len(rows), _VOTERS)).astype(int)]
        matrix = np.column_stack([column[voters] for column in replicates]).astype(float)
        with np.errstate(all="ignore"):
            contradict, confirm = self.evidence(weight[voters].astype(float), matrix)
        # A missing or infinite cell breaks a rule of its own, and its row does not vote.
        valid = np.isfinite(matrix).all(axis=1) & np.isfinite(weight[voters])
        votes = np.count_nonzero(contradict & valid) - np.count_nonzero(confirm & valid)
        return float(votes * len(rows) / len(voters))


def _multipliers(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """A row's replicate weights average its weight. Its multipliers average 1."""
    count = replicates.shape[1]
    mean, sd = replicates.mean(axis=1), replicates.std(axis=1)
    gap = _STANDARD_ERRORS * sd / np.sqrt(count) + _FEW_REPLICATES_ALLOWANCE / count**3
    from_weight, from_one = np.abs(mean - weight), np.abs(mean - 1)
    like_multipliers = _within(mean, _MULTIPLIER_MEANS) & _within(sd, _MULTIPLIER_SDS)
    like_multipliers &= (replicates == 0).mean(axis=1) <= 0.5
    # A true weight can average twice its size, if its cluster is in every half-sample.
    far_from_weight = (from_weight > gap) & ~_within(mean / weight, _ALWAYS_DOUBLED)
    # Successive differences can move a weight in one direction only, but leave it alone as often.
    unchanged = np.abs(replicates / weight[:, None] - 1) < _UNCHANGED
    far_from_weight &= unchanged.mean(axis=1) < _SDR_UNCHANGED_SHARE
    contradict = like_multipliers & far_from_weight & (from_one < from_weight)
    confirm = (from_one > gap) & (from_weight < from_one)
    return contradict & ~_coarse(weight, replicates), confirm


def _not_half_samples(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """In balanced repeated replication, a weight that really varies is often 0."""
    has_zero = (replicates == 0).any(axis=1)
    changes = replicates / weight[:, None] - 1
    both_ways = (changes.min(axis=1) < -_ROUNDING) & (changes.max(axis=1) > _ROUNDING)
    like_fay = ~has_zero & both_ways & (_often_rises_and_falls(changes) | _equally_far(changes))
    like_fay &= ~_coarse(weight, replicates)
    like_jackknife = _like_jackknife(changes)
    return like_fay | like_jackknife, has_zero & ~like_jackknife


def _not_successive_differences(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """Successive differences change a weight in half of the replicates, and never to 0."""
    changes = replicates / weight[:, None] - 1
    changes_much = (changes**2).mean(axis=1) > _MAX_SDR_SQUARE
    like_half_samples = _often_left_out(replicates) & changes_much
    confirm = (replicates != 0).all(axis=1) & _often_rises_and_falls(changes)
    return (_like_jackknife(changes) | like_half_samples) & ~_coarse(weight, replicates), confirm


def _not_bootstrap(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """A rescaled bootstrap can look like any other method, except for a jackknife."""
    changes = replicates / weight[:, None] - 1
    return _like_jackknife(changes), _often_left_out(replicates) | _often_rises_and_falls(changes)


def _not_simple_jackknife(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """Compare the ratios that are not 0 with one flat value, and with the stratified pattern."""
    count = replicates.shape[1]
    ratios, kept = replicates / weight[:, None], replicates != 0
    zeros = count - kept.sum(axis=1)
    flat = ratios.sum(axis=1, keepdims=True) / (count - 1)
    from_flat = ((ratios - flat) ** 2).sum(axis=1, where=kept)

    raised = ratios > (1 + ratios.max(axis=1, keepdims=True)) / 2
    others = np.maximum(raised.sum(axis=1), 1)  # The other clusters of the row's stratum.
    stratified = np.where(raised, 1 + 1 / others[:, None], 1)
    from_stratified = ((ratios - stratified) ** 2).sum(axis=1, where=kept)

    # A stratum with most of the replicates looks like a whole sample, but some other is smaller.
    small_stratum = 2 * (others + 1) <= count
    allowed = _UNEXPLAINED / others * min(count / _ENOUGH_REPLICATES, 1) ** 2
    is_stratified = small_stratum & (from_stratified < allowed * from_flat)
    like_fay = (zeros == 0) & _often_rises_and_falls(ratios - 1)

    # With G clusters, the ratios are G/(G − 1). If G is above R, some replicates are not named,
    # and the rows that those leave out have no 0.
    highest = ratios.max(axis=1)
    is_flat = ((ratios == highest[:, None]) | ~kept).all(axis=1)
    clusters = highest / (highest - 1)
    more_clusters = is_flat & _within(clusters, (count + 0.5, count * _MAX_CLUSTERS_PER_REPLICATE))
    is_whole = np.abs(clusters - clusters.round()) < _CLUSTER_COUNT_ERROR
    lacks_replicate = (zeros == 0) & more_clusters & is_whole

    contradict = ((zeros == 1) & is_stratified) | _often_left_out(replicates)
    confirm = (zeros == 1) & (from_stratified >= _UNEXPLAINED * from_flat) & ~more_clusters
    return contradict | like_fay | lacks_replicate, confirm


# For each method, what it demands, and the evidence against it.
_METHODS: dict[str, tuple[str, Evidence]] = {
    "jk1": (
        "each cluster must be left out of one replicate, which raises all the other weights alike",
        _not_simple_jackknife,
    ),
    "brr": ("each replicate must give half of the sample a weight of 0", _not_half_samples),
    "sdr": (
        "each replicate must raise or lower about half of the weights, and none to 0",
        _not_successive_differences,
    ),
    "bootstrap": ("each replicate must draw the whole sample again", _not_bootstrap),
}


# In the functions below, a row's `changes` are its ratios minus 1.


def _like_jackknife(changes: Array) -> Array:
    """One replicate leaves the row out, and the others hardly change its weight."""
    left_out = changes == -1
    squares = (changes**2).sum(axis=1, where=~left_out)
    return np.asarray((left_out.sum(axis=1) == 1) & (squares < _JACKKNIFE_SQUARES))


def _coarse(weight: Array, replicates: Array) -> Array:
    """Small whole numbers, whose ratios may be mostly rounding error."""
    all_whole = (replicates == replicates.round()).all(axis=1) & (weight == weight.round())
    return np.asarray(all_whole & (weight < _SMALL_WHOLE_WEIGHT))


def _often_left_out(replicates: Array) -> Array:
    """Half-samples and bootstrap samples leave a row out a third of the time, or more."""
    count, zeros = replicates.shape[1], (replicates == 0).sum(axis=1)
    return np.asarray((zeros > max(count / 4, 1)) & (zeros < count))


def _often_rises_and_falls(changes: Array) -> Array:
    """Successive differences move a weight far each way a quarter of the time, and Fay's more."""
    often = max(changes.shape[1] / 5, 2)
    rises = (changes > _CALIBRATION_SWING).sum(axis=1)
    falls = (changes < -_CALIBRATION_SWING).sum(axis=1)
    return np.asarray((rises >= often) & (falls >= often))


def _equally_far(changes: Array) -> Array:
    """Fay's ρ can be close to 1. The ratios are then still two values, equally far from 1."""
    sizes = np.abs(changes)
    return np.asarray(sizes.std(axis=1) < _ROUNDING * sizes.mean(axis=1))


def _within(values: Array, limits: tuple[float, float]) -> Array:
    return (limits[0] < values) & (values < limits[1])
