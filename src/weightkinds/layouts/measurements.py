"""Layouts for measured values, one at a time or summarised."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import InexactConversion, InvalidLayout
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Values
from weightkinds.records.base import refuse
from weightkinds.records.values import unequal_precision
from weightkinds.rules.rule import MISSING, Rule

Weights: TypeAlias = Literal["precision", "variance"]

_PLAIN = "values of equal weight"
_RELATIVE = "relative precisions"
_KNOWN = "known variances"
# Below this a variance loses digits, and its reciprocal is close to overflow.
_MIN_VARIANCE = 1e-307


class ValuesLayout(Layout):
    """The base class of the layouts whose rows are measured values.

    A subclass declares its columns as dataclass fields, and defines `to_records` and `to_columns`
    for `wk.records.Values`. Every verb and every family for measurements then works with it.

    >>> isinstance(wk.Summary("mean", n="n", sd="sd"), wk.ValuesLayout)
    True
    """

    record_type = Values

    @property
    def record(self) -> str:
        return "one measured value"

    def aggregated(self, taken: Collection[Any]) -> "Summary":
        mean = self.roles.get("value") or fresh_name("mean", taken)
        used = {*taken, mean}
        return Summary(mean, n=fresh_name("n", used), sd=fresh_name("sd", used))

    def story(self) -> list[str]:
        return [
            f"Each row holds measured values, from {listing(self.response_columns)}. In a Gaussian "
            "model their likelihood is Normal. Doubling the rows doubles the evidence."
        ]

    def require_weights(self, records: Values, weights: Weights | None = None) -> None:
        """For `to_columns`: refuse records whose weights this layout cannot hold.

        Args:
            records: The records to be written.
            weights: The kind of weight that the layout has. None means that it has none.

        Raises:
            InexactConversion: The records have another kind of weight.
        """
        wanted = {None: _PLAIN, "precision": _RELATIVE, "variance": _KNOWN}[weights]
        if records.variance is not None:
            claim = _KNOWN
        else:
            claim = _PLAIN if records.precision is None else _RELATIVE
        if claim == wanted:
            return
        if wanted == _PLAIN:
            why = "they would be lost, and a weight that states accuracy counts no copies"
        elif claim == _PLAIN:
            why = "they would be invented, and a count of copies states no accuracy"
        elif claim == _RELATIVE:
            why = "their common scale is unknown, and would be invented"
        else:
            why = "their known scale would be lost"
        raise refuse(
            f"convert {claim} to {wanted}",
            why,
            "keep the kind of weight. If it was declared wrongly, validate the frame again "
            "with the right layout",
        )


@dataclass(frozen=True, repr=False)
class Measurement(ValuesLayout):
    """One measured value per row.

    Set at most one of `precision`, `variance`, `standard_error` and `sampling`.

    Args:
        value: The column with the measured value.
        precision: The column of relative precisions, also called analytic weights. A value's
            variance is an unknown dispersion divided by its precision.
        variance: The column of known variances. No dispersion is estimated.
        standard_error: The column of known standard errors, in place of `variance`.
        sampling: The column of survey weights, or a `Survey`. It excludes `frequency`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: More than one kind of weight is set, or one column has two roles.

    >>> frame = pd.DataFrame({"y": [1, 4, 7], "w": [2, 1, 3]})
    >>> wk.fit(wk.validate(frame, wk.Measurement("y", precision="w"))).df_resid
    2
    >>> wk.fit(wk.validate(frame, wk.Measurement("y", frequency="w"))).df_resid
    5
    """

    kind = "measurement"
    one_unit_per_row = True

    value: Annotated[str, Role("Column with one measured value.", "real")]
    _: KW_ONLY
    precision: Annotated[
        str | None,
        Role(
            "Column of relative precisions: variance = dispersion / precision.",
            "positive",
            "a precision of 0 is an infinite variance. To leave a row out, remove it; if the "
            "column counts copies, declare frequency=.",
            meaning="is a relative precision, and adds no records",
        ),
    ] = None
    variance: Annotated[
        str | None,
        Role("Column of known variances.", "positive", meaning="is each value's known variance"),
    ] = None
    standard_error: Annotated[
        str | None,
        Role("Column of known errors.", "positive", meaning="is each value's known standard error"),
    ] = None
    sampling: Sampling = None

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = ("precision", "variance", "standard_error", "sampling")
        given = [name for name in weights if name in self.roles]
        if len(given) > 1:
            raise InvalidLayout(
                "Measurement takes at most one of precision=, variance=, standard_error= and "
                f"sampling=, but has {'= and '.join(given)}=."
            )

    @property
    def _precision_column(self) -> str | None:
        return self.precision or self.variance or self.standard_error

    def expanded(self, taken: Collection[Any]) -> Self:
        if self._precision_column and not self.frequency:
            raise refuse(
                f"expand {quote(self._precision_column)}",
                "it states the precision of one value and counts no copies, so repeating rows "
                "would invent records and degrees of freedom",
                "fit the rows as they are. If the column does count copies, declare it as "
                "frequency=",
            )
        return replace(self, frequency=None)

    def aggregated(self, taken: Collection[Any]) -> "Summary":
        if self._precision_column:
            raise unequal_precision(f"values weighted by {quote(self._precision_column)}")
        return super().aggregated(taken)

    def to_records(
        self, value: Array, precision: Any = None, variance: Any = None, standard_error: Any = None
    ) -> Values:
        if standard_error is not None:
            with np.errstate(over="ignore", under="ignore"):
                variance = np.square(standard_error, dtype=float)
        known = None if variance is None else variance.astype(float, copy=False)
        return Values(mean=value, precision=precision, variance=known)

    def to_columns(self, records: Values) -> dict[str, Any]:
        weights: Weights = "precision" if self.precision else "variance"
        self.require_weights(records, weights if self._precision_column else None)
        if records.n is not None and (records.n > 1).any():
            raise _values_unknown("convert a Summary to single values")
        variance = records.variance
        if variance is not None and not ((variance > _MIN_VARIANCE) & (variance < np.inf)).all():
            raise refuse(
                "convert these standard errors or variances",
                "a variance would be lost, being too large or too small for a float",
                "use another unit",
            )
        return {
            "value": records.mean,
            "precision": records.precision,
            "variance": variance,
            "standard_error": None if variance is None else np.sqrt(variance),
        }

    def story(self) -> list[str]:
        start = f"Each row is one measured value, {quote(self.value)}, "
        if self.precision:
            return [
                f"{start}whose variance is an unknown dispersion divided by its precision w, "
                f"{quote(self.precision)}. In a Gaussian model its likelihood is "
                "Normal(mean, dispersion / w).",
                "Doubling one precision halves that value's variance. Doubling all of them "
                "changes no estimate and no error. A precision never adds a record.",
            ]
        if self._precision_column:
            return [
                f"{start}whose variance v is known from {quote(self._precision_column)}. Its "
                "likelihood is Normal(mean, v), and no dispersion is estimated.",
                "Doubling every variance widens the errors by the square root of 2; doubling "
                "every standard error doubles them.",
            ]
        return [
            f"{start}as precise as any other. In a Gaussian model its likelihood is "
            "Normal(mean, dispersion). Doubling the rows doubles the evidence."
        ]


@dataclass(frozen=True, repr=False)
class Summary(ValuesLayout):
    """Several measured values per row, given by their mean, number and standard deviation.

    A Gaussian fit equals the fit of the raw values.

    Args:
        mean: The column with the mean of the values.
        n: The column that counts the values.
        sd: The column with their sample standard deviation. It may be missing where `n` is 1.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: An argument is not a column's name, or one column has two roles.

    >>> frame = pd.DataFrame({"mean": [5.0, 7.0], "n": [10, 12], "sd": [1.1, 0.9]})
    >>> wk.fit(wk.validate(frame, wk.Summary("mean", n="n", sd="sd"))).n_obs
    22
    """

    kind = "summary"

    mean: Annotated[str, Role("Column with the mean of several values.", "real")]
    _: KW_ONLY
    n: Annotated[
        str,
        Role(
            "Column that counts the values behind each mean.",
            "count",
            meaning="counts the values behind each mean",
            is_total=True,
        ),
    ]
    sd: Annotated[
        str,
        Role("Column with their sample standard deviation.", "non-negative", may_be_missing=True),
    ]

    def expanded(self, taken: Collection[Any]) -> Self:
        if not self.frequency:
            raise _values_unknown("expand a Summary")
        return replace(self, frequency=None)

    def aggregated(self, taken: Collection[Any]) -> "Summary":
        return replace(self, frequency=None)

    def to_records(self, mean: Array, n: Array, sd: Array) -> Values:
        return Values(mean=mean, n=n, sd=sd)

    def to_columns(self, records: Values) -> dict[str, Any]:
        self.require_weights(records)
        sd = np.full(len(records), np.nan) if records.sd is None else records.sd
        return {"mean": records.mean, "n": records.n, "sd": sd}

    def row_rules(self) -> list[Rule]:
        n, sd = quote(self.n), quote(self.sd)
        return [
            Rule("positive", (self.n,), f"{n} must be above 0", lambda n: n <= 0, interval="real"),
            Rule(
                MISSING,
                (self.sd, self.n),
                f"{sd} can be missing only where {n} is 1",
                lambda sd, n: np.isnan(sd) & (n > 1),
            ),
        ]

    def story(self) -> list[str]:
        return [
            f"Each row stands for {quote(self.n)} measured values with the mean {quote(self.mean)} "
            f"and the sample standard deviation {quote(self.sd)}. Its likelihood is that of so "
            "many Normal values, which these three numbers determine.",
            "Doubling n claims twice as many values, and so twice as many records.",
        ]


def _values_unknown(what: str) -> InexactConversion:
    return refuse(
        what,
        "many sets of values share one mean and sd, so the values would be invented",
        "fit the Summary as it is: a Gaussian fit equals that of the raw values",
    )
