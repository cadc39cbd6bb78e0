"""What the first pass over streamed rows keeps: all of them if they are few, or else a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weightkinds.conversion import compress
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import worth_pooling
from weightkinds.glm.model.rows import Rows
from weightkinds.glm.model.specification import distinct
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import take, trusted

_SAMPLE_ROWS = 1 << 17


@dataclass(frozen=True)
class Kept:
    """This `share` of the rows, with identical ones merged if they `repeat` enough.

    They stay in `pieces` for as long as they can, because most will never be needed.
    """

    pieces: Sequence[Dataset[Layout]]
    share: float = 1.0
    repeat: bool = False

    @property
    def data(self) -> Dataset[Layout]:
        if len(self.pieces) == 1:
            return self.pieces[0]
        return trusted(concatenate([each.frame for each in self.pieces]), self.pieces[0].layout)

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def thinned(self, share: float) -> "Kept":
        if share >= self.share:
            return self
        random, chance = np.random.default_rng(len(self)), share / self.share
        chosen = [take(p, np.flatnonzero(random.random(len(p)) < chance)) for p in self.pieces]
        return Kept([Kept(chosen).data], share)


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
        return self._bounded(_compressed(Kept([trusted(frame, layout)])))

    def merge(self, parts: Sequence[Kept]) -> Kept:
        share, repeat = min(part.share for part in parts), any(part.repeat for part in parts)
        if share < 1:
            share = min(share, _sampled(sum(len(part) / part.share for part in parts)))
        kept = Kept([each for part in parts for each in part.thinned(share).pieces], share, repeat)
        return self._bounded(_compressed(kept) if repeat and not self._is_whole(kept) else kept)

    def _bounded(self, kept: Kept) -> Kept:
        return kept if self._is_whole(kept) else kept.thinned(_sampled(len(kept) / kept.share))

    def _is_whole(self, kept: Kept) -> bool:
        return kept.share == 1 and len(kept) * kept.pieces[0].frame.shape[1] <= self.most_cells


def _compressed(kept: Kept) -> Kept:
    if kept.share < 1 or not len(kept) or (data := kept.data).layout.survey:
        return kept
    keys = [name for name in data.frame if name != data.layout.frequency]
    return Kept([compress(data)], repeat=True) if worth_pooling(data.frame, keys) else kept


def _sampled(rows: float) -> float:
    """The share to keep of so many rows. A share of 1 would say that none was left out."""
    return min(_SAMPLE_ROWS / max(rows, 1), 1 - 1e-12)
