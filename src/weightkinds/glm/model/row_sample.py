"""The rows that the first pass over a stream keeps: all of them if they are few, or else a sample.

The sample is a Bernoulli sample (Särndal, Swensson and Wretman 1992): each row is kept with the
same probability p. Two samples are merged by thinning both to a common p. A row that was kept with
the probability q then stays with the probability p / q. The sample gives a fit its starting values,
and changes no result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weightkinds.conversion import compress
from weightkinds.conversion.grouping.groups import worth_pooling
from weightkinds.engines.pooling import stack
from weightkinds.glm.model.rows import ModelRows
from weightkinds.glm.model.specification import distinct
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import take, trusted

# A fit of this many rows starts Newton's method close enough to need only about three passes.
_SAMPLE_ROWS = 1 << 17
# A share of exactly 1 means that no row was left out, so a sample's share stays just below it.
_LARGEST_SAMPLE_SHARE = 1 - 1e-12


@dataclass(frozen=True)
class RowSample:
    """Some or all of the rows of consecutive batches.

    Attributes:
        pieces: The rows. They are stacked only when needed, because most will be thinned away.
        share: The probability with which each row was kept.
        is_compressed: Whether the rows repeat so often that identical ones were merged.
    """

    pieces: Sequence[Dataset[Layout]]
    share: float = 1.0
    is_compressed: bool = False

    @property
    def data(self) -> Dataset[Layout]:
        return self.pieces[0] if len(self.pieces) == 1 else stack(self.pieces)

    @property
    def estimated_rows(self) -> float:
        """How many rows the sample was drawn from."""
        return len(self) / self.share

    def __len__(self) -> int:
        return sum(len(piece) for piece in self.pieces)

    def thinned(self, share: float) -> "RowSample":
        """A sample with a smaller share. It is seeded, so that a fit can be repeated exactly."""
        if share >= self.share:
            return self
        random, probability = np.random.default_rng(len(self)), share / self.share
        chosen = []
        for piece in self.pieces:
            chosen.append(take(piece, np.flatnonzero(random.random(len(piece)) < probability)))
        return RowSample([RowSample(chosen).data], share)

    def compressed(self) -> "RowSample":
        """The same rows with identical ones merged, if none was left out and merging pays."""
        if self.share < 1 or not len(self):
            return self
        data = self.data
        keys = [name for name in data.frame if name != data.layout.frequency]
        if data.layout.survey or not worth_pooling(data.frame, keys):
            return self
        return RowSample([compress(data)], is_compressed=True)


@dataclass(frozen=True)
class RowSampler:
    """Keeps all the rows until, even when compressed, they have more than `max_cells` cells."""

    max_cells: int

    def of_batch(self, rows: ModelRows) -> RowSample:
        layout = rows.data.layout
        frame = rows.frame[distinct(*layout.columns, *rows.spec.columns)]
        # Every piece gets a frequency, so that compressed and plain pieces can be stacked.
        if not (layout.survey or layout.frequency):
            layout = replace(layout, frequency=fresh_name("frequency", frame.columns.tolist()))
            frame[layout.frequency] = 1
        return self._bounded(RowSample([trusted(frame, layout)]).compressed())

    def merge(self, samples: Sequence[RowSample]) -> RowSample:
        share = min(sample.share for sample in samples)
        if share < 1:
            share = min(share, _share_to_keep(sum(sample.estimated_rows for sample in samples)))
        pieces = [piece for sample in samples for piece in sample.thinned(share).pieces]
        merged = RowSample(pieces, share, any(sample.is_compressed for sample in samples))
        if merged.is_compressed and not self._can_keep_all(merged):
            merged = merged.compressed()
        return self._bounded(merged)

    def _bounded(self, sample: RowSample) -> RowSample:
        if self._can_keep_all(sample):
            return sample
        return sample.thinned(_share_to_keep(sample.estimated_rows))

    def _can_keep_all(self, sample: RowSample) -> bool:
        n_columns = sample.pieces[0].frame.shape[1]
        return sample.share == 1 and len(sample) * n_columns <= self.max_cells


def _share_to_keep(n_rows: float) -> float:
    return min(_SAMPLE_ROWS / max(n_rows, 1), _LARGEST_SAMPLE_SHARE)
