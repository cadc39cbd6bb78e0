"""Fits whose results are known."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from weightkinds.datasets import beetles
from weightkinds.layouts import Bernoulli, Binomial, Layout, Measurement, Proportion
from weightkinds.validation import Dataset, validate


@dataclass(frozen=True)
class Example:
    """A fit whose result is known. The figures are text, to hold them to the digits given."""

    name: str
    data: Dataset[Layout]
    coef: str
    se: str
    terms: str = "1"
    options: dict[str, Any] = field(default_factory=dict)


def worked_examples(family: str, link: str) -> Iterator[Example]:
    def table(layout: Layout, y: list[float], w: list[float]) -> Dataset[Layout]:
        return validate(pd.DataFrame({"y": y, "w": w}), layout)

    if (family, link) == ("binomial", "logit"):
        trials, copies = Binomial("y", trials="w"), Bernoulli("y", frequency="w")
        yield Example("8 of 20", table(trials, [8], [20]), "-0.4055", "0.4564")
        yield Example("weights as copies", table(copies, [1, 0], [3, 2]), "0.4055", "0.9129")
        yield Example("weights as trials", table(trials, [1, 0], [3, 2]), "-1.3863", "1.118")
        yield Example("4 of 6 as copies", table(copies, [1, 0, 1], [3, 2, 1]), "0.6931", "0.8660")
        shares = table(Proportion("y", trials="w"), [0.8, 0.5], [10, 2])
        yield Example("9 of 12 as shares", shares, "1.0986", "0.6667")
        groups = validate(beetles(), Binomial("killed", trials="n"))
        yield Example("beetles", groups, "-60.717 34.270", "5.1807 2.9121", "dose")
    if (family, link) == ("gaussian", "identity"):
        precise, copied = Measurement("y", precision="w"), Measurement("y", frequency="w")
        for name, layout, y, w, dispersion, coef, se in (
            ("precision, known dispersion", precise, [0, 10], [1, 4], 4, "8.0000", "0.8944"),
            ("precision, ML dispersion", precise, [0, 10], [1, 4], "ml", "8.0000", "2.828"),
            ("frequency, ML dispersion", copied, [0, 10], [1, 4], "ml", "8.0000", "1.789"),
            ("weighted mean", precise, [2, 8], [3, 1], 1, "3.5000", "0.5000"),
        ):
            data = table(layout, list(y), list(w))
            yield Example(name, data, coef, se, options={"dispersion": dispersion})
