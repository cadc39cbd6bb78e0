"""Conversions in which an outcome could be taken for another."""

import pandas as pd
import pytest
from tables import table

import weightkinds as wk

WIDE = table(wk.Multinomial(["a", "b", "c"], frequency="f"), a=[1, 0], b=[0, 1], c=[2, 0], f=[2, 1])
ANSWERS = table(wk.Bernoulli("y", event="yes", nonevent="no"), y=["yes", "yes", "no"])


def test_a_group_expands_to_its_outcomes_in_order():
    rows = wk.expand(WIDE, id="copy").frame
    assert "".join(rows.outcome) == "aaccccb"
    assert rows["copy"].tolist() == [0, 1, 0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    "two",
    [
        wk.Multinomial(["alive", "killed"]),
        wk.Multinomial(["alive", "killed"], trials="all", ordered=True),
        wk.Categorical("fate", levels=["lived", "died"]),
        wk.Categorical("fate", levels=[1, 2], frequency="f"),
    ],
    ids=repr,
)
def test_two_outcomes_are_failures_and_successes(two, beetles):
    converted = wk.convert(beetles, two)
    assert wk.equivalent(beetles, converted)
    assert wk.equivalent(converted, wk.expand(beetles))
    assert ("coef" in wk.equivalent(converted, beetles).same) != two.ordered
    for layout in (beetles.layout, wk.Bernoulli("killed")):
        back = wk.aggregate(wk.convert(converted, layout)).frame.rename(columns={"trials": "n"})
        pd.testing.assert_frame_equal(back, beetles.frame, check_like=True)


@pytest.mark.parametrize(
    ("data", "target", "wanted"),
    [
        (ANSWERS, wk.Multinomial(["yes", "no"]), {"yes": [2], "no": [1]}),
        (ANSWERS, wk.Categorical("y", levels=["yes", "no"]), {"yes": [2], "no": [1]}),
        (WIDE, wk.Multinomial(["c", "a", "b"], frequency="f"), {"a": [2], "b": [1], "c": [4]}),
        (WIDE, wk.Categorical("y", levels=["c", "a", "b"]), {"a": [2], "b": [1], "c": [4]}),
    ],
)
def test_an_outcome_keeps_its_counts_under_another_baseline(data, target, wanted):
    converted = wk.convert(data, target)
    for result in (converted, wk.convert(wk.convert(converted, data.layout), target)):
        assert wk.aggregate(result).frame.to_dict("list") == wanted
    for verdict in (wk.equivalent(data, converted), wk.equivalent(converted, data)):
        assert verdict
        assert "coef" in verdict.changed
    assert wk.equivalent(wk.concat([data, converted]), wk.concat([data, data]))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ANSWERS, table(wk.Bernoulli("y", event="no", nonevent="yes"), y=["no"])),
        (ANSWERS, table(wk.Bernoulli("y", event="maybe", nonevent="no"), y=["no"])),
        (table(wk.Bernoulli("y"), y=[1]), table(wk.Bernoulli("y", event=0, nonevent=1), y=[1])),
        (WIDE, table(wk.Categorical("y", levels=["a", "b", "d"]), y=["d"])),
        (WIDE, table(wk.Categorical("y", levels=["a", "b", "c"], ordered=True), y=["a"])),
        (WIDE, ANSWERS),
    ],
)
def test_stacking_never_takes_one_outcome_for_another(first, second):
    with pytest.raises(wk.InexactConversion):
        wk.concat([first, second])


def test_stacking_follows_the_declared_success():
    other = table(wk.Bernoulli("reply", event="Y", nonevent="N"), reply=["N", "Y"])
    assert wk.concat([ANSWERS, other]).frame.y.tolist()[3:] == ["no", "yes"]


def test_a_design_and_its_missing_responses_survive_a_conversion():
    design = wk.Survey("w", strata="h", cluster="c")
    data = table(wk.Bernoulli("y", sampling=design), y=[1, None, 0], w=[2, 0, 3], h="s", c=[*"pqr"])
    renamed = wk.Survey("pw", strata="stratum", cluster="psu")
    result = wk.convert(data, wk.Categorical("y", levels=["no", "yes"], sampling=renamed))
    assert wk.check(result.frame, result.layout)
    assert result.frame.astype(object).fillna("?").to_dict("list") == {
        "y": ["yes", "?", "no"],
        "pw": [2, 0, 3],
        "stratum": ["s"] * 3,
        "psu": ["p", "q", "r"],
    }
    assert wk.concat([data, result]).frame.y.fillna(9).tolist() == [1, 9, 0] * 2
    with pytest.raises(wk.InexactConversion, match="design"):
        wk.convert(data, wk.Bernoulli("y", sampling="w"))


def answers(levels, *values):
    return table(wk.Categorical("y", levels=levels), y=list(values))


@pytest.mark.parametrize(
    ("levels", "others"),
    [
        ([3.0, 2.0, 1.0], [1, 2, 3]),
        (["TRUE", "FALSE"], [False, True]),
        ([1.0, 0.0], [0, 1]),
        (["Yes", "No"], ["no", "yes"]),
        (["e\u0301", "a\u0300"], ["à", "é"]),
        (["a", "A"], ["A", "a"]),
    ],
)
def test_an_outcome_is_known_by_its_name_in_any_spelling(levels, others):
    rows, first = answers(levels, levels[0], levels[0]), answers(others, others[0])
    for data in (rows, wk.aggregate(rows)):
        assert wk.convert(data, first.layout).frame.y.tolist() == [others[-1]] * 2
        assert wk.concat([first, data]).frame.y.tolist() == [others[0], others[-1], others[-1]]


@pytest.mark.parametrize(("levels", "others"), [([1, 2], [2, 3]), ([1, 2, 3], [3, 2, 4])])
def test_a_number_never_stands_for_two_outcomes(levels, others):
    rows, first = answers(levels, levels[1]), answers(others, others[0])
    for data in (rows, wk.aggregate(rows)):
        with pytest.raises(wk.InexactConversion, match="another outcome"):
            wk.concat([first, data])


@pytest.mark.parametrize("levels", [[1, 0], [True, False]])
def test_a_one_that_is_listed_first_never_becomes_the_failure(levels):
    rows = answers(levels, *[levels[0]] * 3, levels[1])
    groups = table(wk.Binomial("s", trials="n"), s=[3], n=[4])
    for data in (rows, wk.aggregate(rows)):
        assert wk.convert(data, wk.Bernoulli("y")).frame.y.sum() == 3
        for source, target in ((data, groups), (groups, data)):
            with pytest.raises(wk.InexactConversion, match="would count as the failure"):
                wk.convert(source, target.layout)


# Three of ten customers churn. Each layout comes with the column or label that says so.
CHURN = [
    (wk.Bernoulli("s", event="churn", nonevent="stay"), {"s": ["churn"] * 3 + ["stay"] * 7}),
    (wk.Bernoulli("s", event="stay", nonevent="churn"), {"s": ["churn"] * 3 + ["stay"] * 7}),
    (wk.Categorical("s", levels=["stay", "churn"]), {"s": ["churn"] * 3 + ["stay"] * 7}),
    (wk.Categorical("s", levels=["churn", "stay"]), {"s": ["churn"] * 3 + ["stay"] * 7}),
    (wk.Binomial("churn", failures="stay"), {"churn": [3], "stay": [7]}),
    (wk.Binomial("stay", failures="churn"), {"churn": [3], "stay": [7]}),
    (wk.Multinomial(["churn", "stay"]), {"churn": [3], "stay": [7]}),
    (wk.Multinomial(["stay", "churn"]), {"churn": [3], "stay": [7]}),
    (wk.Binomial("churn", trials="n"), {"churn": [3], "n": [10]}),
    (wk.Binomial("stay", trials="n"), {"stay": [7], "n": [10]}),
    (wk.Proportion("churn", trials="n"), {"churn": [0.3], "n": [10]}),
    (wk.Proportion("stay", trials="n"), {"stay": [0.7], "n": [10]}),
    (wk.Bernoulli("churn"), {"churn": [1] * 3 + [0] * 7}),
    (wk.Bernoulli("stay"), {"stay": [0] * 3 + [1] * 7}),
]
NAMING_BOTH = CHURN[:8]


def churners(data):
    frame = data.frame
    if "s" in frame:
        return (frame.s == "churn").sum()
    size = frame.n if isinstance(data.layout, wk.Proportion) else 1
    if "churn" in frame:
        return round((frame.churn * size).sum())
    return 10 - round((frame.stay * size).sum())


@pytest.mark.parametrize(("first", "columns"), NAMING_BOTH, ids=[repr(x) for x, _ in NAMING_BOTH])
def test_no_pair_of_layouts_inverts_an_outcome(first, columns):
    for second, others in CHURN:
        one, other = table(first, **columns), table(second, **others)
        for source, target in ((one, other), (other, one)):
            try:
                converted = wk.convert(source, target.layout)
            except wk.InexactConversion:
                assert (second, others) not in NAMING_BOTH
                assert not wk.equivalent(source, target)
            else:
                assert churners(converted) == 3
                assert wk.equivalent(source, target)


def test_inverted_outcomes_are_not_equivalent():
    data = table(CHURN[0][0], **CHURN[0][1])
    assert not wk.equivalent(data, table(CHURN[1][0], s=["stay"] * 3 + ["churn"] * 7))
    assert "coef" in wk.equivalent(data, table(CHURN[1][0], **CHURN[1][1])).changed


def test_swapped_codes_stay_in_their_column_and_are_refused_in_another():
    data = table(wk.Bernoulli("died", event=0, nonevent=1), died=[1, 0, 0])
    assert wk.convert(data, wk.Bernoulli("died")).frame.died.tolist() == [1, 0, 0]
    with pytest.raises(wk.InexactConversion, match="opposite codes"):
        wk.convert(data, wk.Bernoulli("survived"))
    groups = wk.convert(data, wk.Binomial("survived", trials="n"))
    assert wk.convert(groups, wk.Bernoulli("survived")).frame.survived.tolist() == [0, 1, 1]
