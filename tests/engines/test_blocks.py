import numpy as np
import pandas as pd
import pytest
from tables import LAYOUTS, role_columns

import weightkinds as wk
from weightkinds.engines.converting import Converting
from weightkinds.io.source import Block, Source

COLUMNS = pd.DataFrame(role_columns(np.random.default_rng(0), 30)).assign(x=np.arange(30) % 4)


class UnevenBlocks(Source):
    def __init__(self, frame):
        super().__init__(None)
        self.frames = [frame[:0], frame[:1], frame[1:17], frame[17:]]

    def map(self, work):
        return (work(Block(frame)) for frame in self.frames)


def scanned(frame, layout):
    return wk.scan(UnevenBlocks(frame), layout)


def streamed(frame, layout, max_rows):
    converting = Converting(wk.expand(scanned(frame, layout)).layout, "id", max_rows, "a test")
    blocks = (wk.validate(part, layout) for part in UnevenBlocks(frame).frames[1:])
    return converting.stream(map(converting.prepare, blocks))


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each.frequency], ids=repr)
def test_blocks_come_to_what_the_whole_table_does(layout):
    frame = COLUMNS[[*layout.columns, "x"]]
    data = wk.validate(frame, layout)
    rows = wk.expand(scanned(frame, layout), id="id").collect().frame
    pd.testing.assert_frame_equal(rows, wk.expand(data, id="id").frame)
    weighted = set(layout.roles) & {"precision", "variance", "standard_error"}
    for verb in ("compress",) if weighted else ("compress", "aggregate"):
        pooled = getattr(wk, verb)(scanned(frame, layout))
        pd.testing.assert_frame_equal(pooled.frame, getattr(wk, verb)(data).frame, rtol=1e-13)


def test_a_stream_reports_every_bad_row_and_limits_its_total():
    layout = wk.Count("k", frequency="f")
    frame = COLUMNS[["k", "f"]].assign(f=1)
    bad = frame.assign(k=frame.k.mask(frame.index.isin([5, 25]), -1))
    with pytest.raises(wk.InvalidData) as caught:
        wk.expand(scanned(bad, layout)).collect()
    assert caught.value.report == wk.check(bad, layout)
    assert sum(map(len, streamed(frame, layout, 30))) == 30
    with pytest.raises(wk.TooLarge, match="30 rows"):
        list(streamed(frame, layout, 29))
