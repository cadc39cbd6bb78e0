"""Shares of trials, and the counts recovered from them."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, fill
from weightkinds.display import cell, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Role, Setting
from weightkinds.layouts.trials import TRIALS, TrialsLayout
from weightkinds.records import Trials
from weightkinds.records.base import or_ones, refuse
from weightkinds.rules.rule import Rule

_EPSILON = float(np.finfo(float).eps)
_FIFTEEN_DIGITS = 5e-15
_MOST_DECIMALS = 15


@dataclass(frozen=True, repr=False)
class Proportion(TrialsLayout):
    """A group of trials a row, with the share that succeeded.

    Exactly one count of successes must give each share. `percent` puts the shares on the scale
    of 0 to 100, and `decimals` says that the column was rounded to that many places.

    >>> frame = pd.DataFrame({"cured": [62], "patients": [21]})
    >>> layout = wk.Proportion("cured", trials="patients", percent=True, decimals=0)
    >>> wk.aggregate(wk.validate(frame, layout)).frame
       patients  successes
    0        21         13
    """

    kind = "proportion"

    proportion: Annotated[
        str, Role("Column with the share of trials that succeeded.", "real", may_be_missing=True)
    ]
    _: KW_ONLY
    trials: Annotated[str, TRIALS]
    percent: Annotated[bool, Setting("The shares run from 0 to 100.")] = False
    decimals: Annotated[int | None, Setting("The shares were rounded to this many places.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.percent, bool):
            raise InvalidLayout(f"percent= must be True or False, not {cell(self.percent)}.")
        if self.decimals is not None:
            if isinstance(self.decimals, bool) or self.decimals not in range(_MOST_DECIMALS + 1):
                raise InvalidLayout(
                    f"decimals= must be a whole number from 0 to {_MOST_DECIMALS}, "
                    f"not {cell(self.decimals)}."
                )
            object.__setattr__(self, "decimals", int(self.decimals))

    @property
    def in_percent(self) -> bool:
        return self.percent

    @property
    def _whole(self) -> int:
        return 100 if self.percent else 1

    def _counts(self, shares: Array, trials: Array) -> tuple[Array, Array]:
        """The least and the greatest count that give each share. If none does, they cross."""
        epsilon = float(np.finfo(shares.dtype).eps) if shares.dtype.kind == "f" else _EPSILON
        shares, trials = shares.astype(float), trials.astype(float)
        rounding = 0 if self.decimals is None else 0.5 * 10.0**-self.decimals
        centre, scale = shares * trials / self._whole, trials / self._whole

        def reach(error: Array) -> tuple[Array, Array]:
            spread = (rounding + error) * scale
            least, most = np.ceil(centre - spread), np.floor(centre + spread)
            return np.maximum(least, 0), np.minimum(most, trials)

        least, most = reach((shares + rounding) * (epsilon + _EPSILON))
        # Spreadsheets and R save 15 digits, and 1 - y/m errs by as much as a number near 1 does.
        wider = shares * max(2 * epsilon, _FIFTEEN_DIGITS) + epsilon * self._whole / 2
        if (none := least > most).any():
            least, most = np.where(none, reach(wider), (least, most))
        if self.decimals is not None:
            most[np.abs(shares - shares.round(self.decimals)) > wider] = -1
        least[trials == 0] = most[trials == 0] = 0
        return least, most

    def to_records(self, proportion: Array, trials: Array) -> Trials:
        successes = fill(lambda b: self._counts(proportion[b], trials[b])[0], len(trials), np.int64)
        return Trials(successes=successes, trials=trials)

    def to_columns(self, records: Trials) -> dict[str, Any]:
        trials = or_ones(records.trials, len(records))
        shares = records.successes * float(self._whole) / np.where(trials > 0, trials, np.nan)
        shares = np.minimum(shares, self._whole)
        if self.decimals is not None:
            shares = shares.round(self.decimals)
        least, most = self._counts(shares, trials)
        if (lost := (least != records.successes) | (most != records.successes)).any():
            row = lost.argmax()
            raise refuse(
                f"write {records.successes[row]:,} of {trials[row]:,} as {shares[row]}",
                f"the count would be lost, as {self._verdict(shares[[row]], trials[[row]])}",
                "keep more decimals, or convert to Binomial",
            )
        return {"proportion": shares, "trials": records.trials}

    def row_rules(self) -> list[Rule]:
        name, both = quote(self.proportion), (self.proportion, self.trials)
        return [
            Rule(
                "not-missing",
                both,
                f"{name} can be missing only where {quote(self.trials)} is 0",
                lambda share, trials: np.isnan(share) & (trials != 0),
            ),
            Rule(
                "proportion-range",
                (self.proportion,),
                f"{name} must be between 0 and {self._whole}",
                lambda share: (share < 0) | (share > self._whole),
                self._range_hint,
                interval="real",
            ),
            Rule(
                "proportion-count",
                both,
                f"exactly one count of successes must give {name}",
                lambda share, trials: np.not_equal(*self._counts(share, trials)),
                self._count_hint,
                self._verdict,
            ),
        ]

    def _verdict(self, share: Array, trials: Array) -> str:
        least, most = (int(end[0]) for end in self._counts(share, trials))
        return "no count does" if least > most else f"any of {least:,} to {most:,} would give it"

    def _range_hint(self, sample: pd.DataFrame) -> str:
        shares = self.read(sample[self.proportion]).values
        if (shares < 0).any():
            return ""
        counts = f"Binomial({quote(self.proportion)}, trials={quote(self.trials)})"
        if self.percent or (shares > 100).any():
            return f"if these are counts, declare {counts}."
        return f"if these are percentages, declare percent=True; if counts, {counts}."

    def _count_hint(self, sample: pd.DataFrame) -> str:
        shares = self.read(sample[self.proportion]).values
        shares = shares[np.isfinite(shares)].astype(float)
        if self.percent and (shares <= 1).all():
            return "no value is above 1. If these are plain shares, leave out percent=True."
        places = [d for d in range(7) if np.allclose(shares, shares.round(d), 1e-7, 0)]
        if places and places[0] != self.decimals:
            return f"if the column was rounded, declare decimals={places[0]}."
        return "only the original counts can settle this. Declare them with Binomial."
