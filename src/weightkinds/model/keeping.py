"""What the first pass over streamed rows keeps: all of them if they are few, or else a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weightkinds.conversion import compress
from weightkinds.conversion.partials import concatenate
from weightkinds.grouping.groups import worth_pooling
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.model.rows import Rows
from weightkinds.model.specification import distinct
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import take, trusted

_SAMPLE_ROWS = 1 << 17


@dataclass(frozen=True)
class Kept:
    """This `share` of the rows, with identical ones merged if they `repeat` enough."""

    data: Dataset[Layout]
    share: float = 1.0
    repeat: bool = False

    def thinned(self, share: float) -> "Kept":
        if share >= self.share:
            return self
        lots = np.random.default_rng(len(self.data)).random(len(self.data))
        return Kept(take(self.data, np.flatnonzero(lots < share / self.share)), share)


@dataclass(frozen=True)
class Keeping:
    """Keeps all the rows until they have more than `most_cells`, even when compressed."""

    most_cells: int

    def of_batch(self, rows: Rows) -> Kept:
        layout = rows.data.layout
        frame = rows.frame[distinct(*layout.columns, *rows.spec.columns)]
        if not (layout.survey or layout.frequency):
            layout = replace(layout, frequency=fresh_name("frequency", frame.columns.tolist()))
            frame[layout.frequency] = 1
        return self._bounded(Kept(trusted(frame, layout)), eagerly=True)

    def merge(self, parts: Sequence[Kept]) -> Kept:
        share, repeat = min(part.share for part in parts), any(part.repeat for part in parts)
        if share == 1 and not repeat and sum(p.data.frame.size for p in parts) > self.most_cells:
            share = _sampled(sum(len(part.data) for part in parts))
        frame = concatenate([part.thinned(share).data.frame for part in parts])
        kept = Kept(trusted(frame, parts[0].data.layout), share, repeat)
        return self._bounded(kept, eagerly=False)

    def _bounded(self, kept: Kept, eagerly: bool) -> Kept:
        if kept.share == 1 and (eagerly or not self._fits(kept)):
            frame, layout = kept.data.frame, kept.data.layout
            keys = [name for name in frame if name != layout.frequency]
            if len(frame) and not layout.survey and worth_pooling(frame, keys):
                kept = Kept(compress(kept.data), repeat=True)
        if kept.share == 1 and self._fits(kept):
            return kept
        return kept.thinned(_sampled(len(kept.data) / kept.share))

    def _fits(self, kept: Kept) -> bool:
        return kept.data.frame.size <= self.most_cells


def _sampled(rows: float) -> float:
    """The share to keep of so many rows. A share of 1 would say that none was left out."""
    return min(_SAMPLE_ROWS / max(rows, 1), 1 - 1e-12)
