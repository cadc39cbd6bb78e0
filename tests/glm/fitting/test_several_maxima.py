"""Likelihoods that are not concave. As a script, it sweeps over as many tables as it is told."""

import sys

import numpy as np
import pytest
from tables import table

import weightkinds as wk

MODELS = [
    *(("gaussian", "log"), ("gaussian", "inverse"), ("gamma", "identity")),
    *(("inverse_gaussian", "log"), ("inverse_gaussian", "identity")),
]
NATIVE = wk.fitters()["native"].fitter


class FromAnywhere:
    """Maximises from random starts, and notes the highest maximum that any of them reaches."""

    name, supports = "anywhere", NATIVE.supports

    def __init__(self, random, starts):
        self.random, self.starts, self.highest = random, starts, -np.inf

    def solve(self, problem):
        linked = {"log": np.log, "identity": np.asarray, "inverse": np.reciprocal}[problem.link]
        for _ in range(self.starts if self.highest == -np.inf else 0):
            rows = self.random.choice(len(problem.y), len(problem.terms), replace=False)
            targets = linked(problem.y[rows] * self.random.lognormal(0, 0.5, len(rows)))
            point = problem.evaluate(np.linalg.lstsq(problem.X[rows], targets)[0])
            for _ in range(0 if point.singular else 60):
                trials = (problem.evaluate(point.coef + point.step / 2**k) for k in range(20))
                better = (t for t in trials if not t.singular and t.log_kernel > point.log_kernel)
                if (higher := next(better, None)) is None or point.movement < 1e-4:
                    break
                point = higher
            self.highest = max(self.highest, point.log_kernel)
        return NATIVE.solve(problem)


def third_order_correction(seed, family, link, starts):
    """How far the default fit of a small, skewed table is below the best of many starts."""
    random = np.random.default_rng(seed)
    rows, columns = random.integers(6, 25), random.integers(1, 4)
    x = random.exponential(size=(columns, rows)) ** random.choice([0.5, 1, 2])
    y = random.lognormal((x[0] * random.normal(0, 0.5)).clip(-6, 6), random.choice([0.5, 1, 2]))
    data = table(wk.Measurement("y"), y=y, **{f"x{k}": each for k, each in enumerate(x)})
    rival = FromAnywhere(random, starts)
    wk.fit(data, ".", family=family, link=link, fitter=rival)
    kernel = wk.fit(data, ".", family=family, link=link).log_kernel
    return (rival.highest - kernel) / abs(kernel)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_no_start_beats_the_default(family, link):
    assert max(third_order_correction(seed, family, link, 6) for seed in range(8)) < 1e-9


@pytest.mark.parametrize("fitter", ["native", "statsmodels", "sklearn"])
def test_a_start_at_the_lower_maximum_is_left_behind(fitter):
    data = table(wk.Measurement("y"), y=[0.04, 2.2, 1.1, 0.3, 7.5, 2.0], x=[0, 0.4, 2, 2.5, 3, 4])
    fits = [
        wk.fit(data, "x", family="inverse_gaussian", start=start, fitter=fitter)
        for start in (None, [-3, 8], [0, 0.3])
    ]
    a, b = np.meshgrid(np.linspace(-5, 3, 400), np.linspace(-2, 15, 400))
    mean = np.exp(a[..., None] + b[..., None] * data.frame.x.to_numpy())
    on_a_grid = ((1 - data.frame.y.to_numpy() / (2 * mean)) / mean).sum(axis=-1).max()
    assert [fit.log_kernel for fit in fits] == pytest.approx([on_a_grid] * 3, rel=1e-4)


def test_a_local_maximum_is_refused_if_the_highest_is_beyond_the_floats():
    with pytest.raises(wk.NotEstimable, match="has a local maximum"):
        third_order_correction(53, "inverse_gaussian", "log", 0)


if __name__ == "__main__":
    for model in MODELS:
        beaten, refused = [], []
        for seed in range(int(sys.argv[1])):
            try:
                beaten += [seed] * bool(third_order_correction(seed, *model, 12) > 1e-9)
            except wk.NotEstimable:
                refused.append(seed)
        print(*model, "beaten on the tables", beaten, "and refused", refused, flush=True)
