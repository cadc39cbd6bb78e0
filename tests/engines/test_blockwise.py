import numpy as np
import pandas as pd
import pytest
from tables import LAYOUTS, role_columns

import weightkinds as wk
from weightkinds.conversion.converting import expanded_layout
from weightkinds.engines.blockwise import Converting
from weightkinds.engines.partials import Pooling

COLUMNS = pd.DataFrame(role_columns(np.random.default_rng(0), 30)).assign(x=np.arange(30) % 4)


def blocks(frame):
    return [frame[:0], frame[:1], frame[1:17], frame[17:]]


def streamed(frame, layout, most_rows=1000):
    converting = Converting(layout, expanded_layout, "id", most_rows, "a test")
    return converting.stream(map(converting.of_block, blocks(frame)))


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each.frequency], ids=repr)
def test_blocks_come_to_what_the_whole_table_does(layout):
    frame = COLUMNS[[*layout.columns, "x"]]
    data = wk.validate(frame, layout)
    rows = pd.concat([part.frame for part in streamed(frame, layout)], ignore_index=True)
    pd.testing.assert_frame_equal(rows, wk.expand(data, id="id").frame)
    weighted = set(layout.roles) & {"precision", "variance", "standard_error"}
    for verb in ("compress",) if weighted else ("compress", "aggregate"):
        pooling = Pooling(layout, verb)
        pooled = pooling.fold(map(pooling.of_block, blocks(frame))).finish()
        pd.testing.assert_frame_equal(pooled.frame, getattr(wk, verb)(data).frame, rtol=1e-13)


def test_a_stream_reports_every_bad_row_and_limits_its_total():
    layout = wk.Count("k", frequency="f")
    frame = COLUMNS[["k", "f"]].assign(f=1)
    bad = frame.assign(k=frame.k.mask(frame.index.isin([5, 25]), -1))
    with pytest.raises(wk.InvalidData) as caught:
        list(streamed(bad, layout))
    assert caught.value.report == wk.check(bad, layout)
    assert sum(map(len, streamed(frame, layout, 30))) == 30
    with pytest.raises(wk.TooLarge, match="30 rows"):
        list(streamed(frame, layout, 29))
