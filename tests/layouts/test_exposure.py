import numpy as np
import pytest
from tables import broken, table

import weightkinds as wk

COUNT = wk.Count("k", exposure="t")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("per", "decimals"), [(1, None), (1000, None), (1000, 2), (100_000, 0)])
def test_a_published_rate_gives_its_count_back(per, decimals, dtype):
    random = np.random.default_rng(0)
    t = random.uniform(1, 90_000, 5000).round(1)
    k = random.poisson(t / 100)
    rate = k / t * per if decimals is None else (k / t * per).round(decimals)
    layout = wk.Rate("r", exposure="t", per=per, decimals=decimals)
    assert (wk.convert(table(layout, r=rate.astype(dtype), t=t), COUNT).frame.k == k).all()
    np.testing.assert_allclose(wk.convert(table(COUNT, k=k, t=t), layout).frame.r, rate, 1e-15)


@pytest.mark.parametrize(
    ("rate", "exposure", "verdict"),
    [
        (12.4, 5_000_000, "any of 618 to 622 would give it"),
        (12.4, 10_000, "no count does"),
        (12.43, 56_300, "no count does"),
        (0.1, 0, "no count does"),
        (1e300, 1e300, "would give it"),
    ],
)
def test_a_rate_that_hides_its_count_is_refused(rate, exposure, verdict):
    layout = wk.Rate("r", exposure="t", per=100_000, decimals=1)
    with pytest.raises(wk.InvalidData, match=verdict):
        table(layout, r=[rate, 0], t=[exposure, 1])


def test_a_rate_may_be_missing_only_without_exposure():
    layout = wk.Rate("r", exposure="t")
    assert broken(layout, r=[None, 2, None], t=[0, 1, 1]) == [("not-missing", (2,))]
    assert wk.convert(table(layout, r=[None, 2], t=[0, 1]), COUNT).frame.k.tolist() == [0, 2]


def test_too_few_decimals_are_refused():
    layout = wk.Rate("r", exposure="t", per=1000, decimals=0)
    with pytest.raises(wk.InexactConversion, match="any of"):
        wk.convert(table(COUNT, k=[620], t=[50_000]), layout)


def test_an_amount_needs_exposure_and_no_whole_number():
    layout = wk.Amount("y", exposure="t")
    found = broken(layout, y=[0, 2.5, 0.1, -1], t=[0, 1, 0, 1])
    assert found == [("non-negative", (3,)), ("amount-needs-exposure", (2,))]


def test_amounts_without_exposure_pool_over_their_records():
    data = table(wk.Amount("y", frequency="f"), y=[1.5, 0], f=[2, 3])
    assert wk.aggregate(data).frame.to_dict("records") == [{"y": 3.0, "exposure": 5}]
