"""Rules that find replicate weights which are not what their survey declares.

Each method of replication leaves a pattern in a row's ratios of replicate weight to full weight:

    jk1                     one 0, and R/(R − 1) in all the others
    stratified jackknife    one 0, n/(n − 1) in the stratum's other n − 1 replicates, else 1
    brr                     0 in half of the replicates, and 2 in the others
    Fay's brr               ρ in half of the replicates, and 2 − ρ in the others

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
# With fewer replicates, the patterns of the methods cannot be told apart.
_FEWEST_FOR_A_PATTERN = 4
# A row's multipliers average about 1. Their standard deviation is about 1 at most, in a bootstrap.
_MULTIPLIER_MEANS, _MULTIPLIER_SDS = (0.4, 2.0), (0.01, 2.0)
_ALWAYS_DOUBLED = (1.5, 3.0)  # The ratio 2, as calibration can leave it.
# How many standard errors apart two means must be to differ beyond any doubt.
_STANDARD_ERRORS = 6
# A standard error from R values is itself uncertain, so this number over R² is added to that gap.
_FEW_REPLICATES_ALLOWANCE = 40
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
    if method == "brr" and len(replicates) >= _FEWEST_FOR_A_PATTERN:
        demand = 'with method="brr", each replicate must give half of the sample a weight of 0'
        hint = (
            "these weights rise and fall, but not to 0, as in Fay's method. Give "
            f"scale=1 / ({len(replicates)} * (1 - rho) ** 2), with the rho from the survey's guide."
        )
        rules.append(rule(MATCH_METHOD, demand, _not_half_samples, hint))
    if method == "jk1" and len(replicates) >= _FEWEST_FOR_A_PATTERN:
        demand = (
            'with method="jk1", each replicate must leave out one cluster, and raise the weights '
            "of all the others alike"
        )
        hint = (
            "a stratified jackknife raises the weights of one stratum only. For that, give scale= "
            "a list with (n - 1) / n for each replicate, where its stratum has n clusters. In any "
            "other case, give the scale= from the survey's guide."
        )
        rules.append(rule(MATCH_METHOD, demand, _not_simple_jackknife, hint))
    return rules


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
    gap = _STANDARD_ERRORS * sd / np.sqrt(count) + _FEW_REPLICATES_ALLOWANCE / count**2
    from_weight, from_one = np.abs(mean - weight), np.abs(mean - 1)
    like_multipliers = _within(mean, _MULTIPLIER_MEANS) & _within(sd, _MULTIPLIER_SDS)
    like_multipliers &= (replicates == 0).mean(axis=1) <= 0.5
    # A true weight can average twice its size, if its cluster is in every half-sample.
    far_from_weight = (from_weight > gap) & ~_within(mean / weight, _ALWAYS_DOUBLED)
    contradict = like_multipliers & far_from_weight & (from_one < from_weight)
    confirm = (from_one > gap) & (from_weight < from_one)
    return contradict, confirm


def _not_half_samples(weight: Array, replicates: Array) -> tuple[Array, Array]:
    """In balanced repeated replication, a weight that really varies is sometimes 0."""
    has_zero = (replicates == 0).any(axis=1)
    swings = replicates.std(axis=1) > _CALIBRATION_SWING * replicates.mean(axis=1)
    # Fay's ρ can be close to 1. The ratios are then still two values, equally far from 1.
    changes = replicates / weight[:, None] - 1
    sizes = np.abs(changes)
    equally_far = sizes.std(axis=1) < _ROUNDING * sizes.mean(axis=1)
    both_ways = (changes.min(axis=1) < -_ROUNDING) & (changes.max(axis=1) > _ROUNDING)
    return ~has_zero & both_ways & (swings | equally_far), has_zero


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
    # A half-sample or a bootstrap sample leaves out a third of the rows, or more.
    often_left_out = (zeros > max(count / 4, 1)) & (zeros < count)
    contradict = ((zeros == 1) & is_stratified) | often_left_out
    confirm = (zeros == 1) & (from_stratified >= _UNEXPLAINED * from_flat)
    return contradict, confirm


def _within(values: Array, limits: tuple[float, float]) -> Array:
    return (limits[0] < values) & (values < limits[1])
