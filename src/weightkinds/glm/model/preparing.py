"""From validated rows to batches, and the model that they teach."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, Held, Total, add
from weightkinds.errors import InvalidData, InvalidModel, Unsupported
from weightkinds.glm.design.aliasing import full_rank
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.design.structured import require_dense
from weightkinds.glm.formula.encoding import Encoding, EncodingFitter, Notes, encode, merge_notes
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.data_summary import DataSummary
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.row_sample import Keeping
from weightkinds.glm.model.rows import ModelRows
from weightkinds.glm.model.specification import Specification
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset


@dataclass(frozen=True)
class ModelData:
    """Everything about a fit that does not depend on its coefficients."""

    spec: Specification
    data_summary: DataSummary
    batches: Batches[Batch]
    likelihood: Likelihood

    def with_columns(self, columns: Array, basis: Basis) -> Self:
        """With only these of the kept columns, in this basis."""
        narrow: Any = partial(Patterns.with_columns, columns=columns, basis=basis)
        model, sample = self.likelihood.model, self.likelihood.sample_patterns
        model, batches = (
            replace(model, kept=model.kept[columns], basis=basis),
            self.batches.map(narrow),
        )
        likelihood = Likelihood(model, batches, sample and narrow(sample))
        return replace(self, batches=batches, likelihood=likelihood)

    def with_model(self, model: Model) -> Self:
        """With another model of the same columns."""
        return replace(
            self, likelihood=Likelihood(model, self.batches, self.likelihood.sample_patterns)
        )

    census = property(lambda self: self.data_summary)  # ALIAS
    narrowed = with_columns  # ALIAS
    under = with_model  # ALIAS


def summarise_rows(
    datasets: Batches[Dataset[Layout]], spec: Specification, most_cells: int = 0
) -> DataSummary:
    """The first pass. Of streamed rows it also keeps some, and starts to learn the encoding."""
    others: dict[str, Total] = {}
    if not datasets.held:
        keeping = Keeping(most_cells)
        others["kept"] = (keeping.of_batch, keeping.merge)
        # A term that batches cannot teach is refused later, unless the rows prove to be few.
        with suppress(Unsupported):
            others["notes"] = (partial(_observe, EncodingFitter(spec.formula)), merge_notes)
    census = DataSummary(datasets.map(partial(ModelRows.select, spec)), spec, others)
    if not census.n_rows:
        _refuse_all(datasets, spec)
    check_response(spec, census)
    return census


def rows_in_memory(census: DataSummary, spec: Specification) -> Batches[ModelRows] | None:
    """Streamed rows in memory, if the first pass could keep them all."""
    if census.rows.held or (kept := census.totals["kept"]).share < 1:
        return None
    return Held(ModelRows.select(spec, kept.data))


def prepare(rows: Batches[ModelRows], spec: Specification, census: DataSummary) -> ModelData:
    encoding, batches, sample = (
        _in_memory(rows.whole()) if rows.held else _in_passes(rows.nonempty(), spec, census)
    )
    columns = len(encoding.names)
    model = Model(
        *(spec.layout, encoding, spec.offset, spec.family.provisional(), spec.link),
        kept=np.arange(columns),
        null=np.zeros((columns, 0)),
        sign=census.sign if spec.link.has_pole else 0,
    )
    if not model.eliminates:
        require_dense(columns * model.family.predictors)
    prepared = ModelData(spec, census, batches, Likelihood(model, batches, sample))
    if spec.keeps_aliased:
        return prepared
    # A design whose sample has safely independent columns needs no look at the other rows.
    if sample and not Cholesky(DesignMatrix.gram(*_weighted(model, sample))).ill_conditioned.any():
        return prepared
    kept, null, basis = full_rank(batches.map(partial(_weighted, model)), columns)
    if not len(kept):
        raise InvalidModel("Every column of the design is 0, so there is nothing to estimate.")
    if len(kept) == columns and not basis:
        return prepared
    return prepared.with_model(replace(model, null=null)).with_columns(kept, basis)


def _in_memory(rows: ModelRows) -> tuple[Encoding, Batches[Batch], Patterns | None]:
    with rows.reporting_rows():
        encoding, design = encode(rows.spec.formula, rows.patterns, rows.counts)
    batch = _batch(rows, design)
    return encoding, Held(batch), batch.sample(rows.spec.family.predictors)


def _in_passes(
    rows: Batches[ModelRows], spec: Specification, census: DataSummary
) -> tuple[Encoding, Batches[Batch], Patterns | None]:
    lesson = EncodingFitter(spec.formula).after(census.totals["notes"])
    while not lesson.done:
        lesson = lesson.after(rows.fold(partial(_observe, lesson), merge_notes))
    encoded = partial(_encoded, lesson.encoding)
    try:
        sample = encoded(ModelRows.select(spec, census.totals["kept"].data))
    except InvalidData:
        rows.map(encoded).fold(bool, any)  # The same error, with the source's own row numbers.
        raise
    return lesson.encoding, rows.map(encoded), sample


def _observe(lesson: EncodingFitter, rows: ModelRows) -> Notes:
    if not len(rows):
        return Notes()
    with rows.reporting_rows():
        return lesson.observe(rows.patterns, rows.counts)


def _encoded(encoding: Encoding, rows: ModelRows) -> Batch:
    with rows.reporting_rows():
        design = encoding.design(rows.patterns)
    return _batch(rows, design)


def _batch(rows: ModelRows, design: DesignMatrix) -> Batch:
    with rows.reporting_rows():
        offset = offset_of(rows.spec.offset, rows.patterns)
    return Batch(design, rows.response, offset, Basis(), rows)


def _weighted(model: Model, patterns: Patterns) -> tuple[DesignMatrix, Array]:
    return patterns.design, model.weights(model.initial_eta(patterns.response), patterns.response)


def _refuse_all(datasets: Batches[Dataset[Layout]], spec: Specification) -> NoReturn:
    """Name the missing values that left no row."""
    strict = replace(spec, drop_missing=False)
    select = partial(ModelRows.select, strict, hint="no row would be left without these.")
    datasets.map(select).fold(len, add)
    raise Unsupported("No row carries any information, so there is nothing to fit.")


def check_response(spec: Specification, census: DataSummary) -> None:
    _ = census.n_obs
    if spec.dispersion == "pearson" and census.single_trials:
        raise Unsupported(
            "Every record is one trial, and single trials cannot show overdispersion.\n"
            "Hint: fit the groups themselves; or keep them with expand(id=...), and pass that "
            "column as cluster=."
        )
    spec.family.require(census)


Prepared = ModelData  # ALIAS
look = summarise_rows  # ALIAS
kept_whole = rows_in_memory  # ALIAS
