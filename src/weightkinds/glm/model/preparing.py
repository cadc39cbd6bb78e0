"""From validated rows to a likelihood.

`summarise_rows` makes the first pass: it selects the usable rows and counts them. `prepare` then
learns the encoding of the formula, builds the design, and drops its aliased columns.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, Held, Total, add
from weightkinds.errors import InvalidData, InvalidModel, Unsupported
from weightkinds.glm.design.aliasing import full_rank
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.design.structured import require_dense
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.formula.encoding_fitter import (
    BatchSummary,
    EncodingFitter,
    encode,
    merge_summaries,
)
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.data_summary import DataSummary
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.row_sample import RowSampler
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
        """The same rows, with only these of the kept columns, in this basis."""
        select: Any = partial(Patterns.with_columns, columns=columns, basis=basis)
        model, sample = self.likelihood.model, self.likelihood.sample_patterns
        model = replace(model, kept=model.kept[columns], basis=basis)
        batches = self.batches.map(select)
        likelihood = Likelihood(model, batches, None if sample is None else select(sample))
        return replace(self, batches=batches, likelihood=likelihood)

    def with_model(self, model: Model) -> Self:
        """The same rows, under another model that has the same columns."""
        likelihood = Likelihood(model, self.batches, self.likelihood.sample_patterns)
        return replace(self, likelihood=likelihood)


class _Encoded(NamedTuple):
    """The encoding, the encoded rows, and a subsample of them if they are many."""

    encoding: Encoding
    batches: Batches[Batch]
    sample: Patterns | None


def summarise_rows(
    datasets: Batches[Dataset[Layout]], spec: Specification, max_cells: int = 0
) -> DataSummary:
    """Make the first pass, and refuse data that cannot be fitted.

    On a stream, the same pass starts to learn the encoding, and keeps some rows: all of them if
    they compress to `max_cells`, and otherwise a sample.
    """
    others: dict[str, Total] = {}
    if not datasets.held:
        sampler = RowSampler(max_cells)
        others["sample"] = (sampler.of_batch, sampler.merge)
        # A term that cannot be learnt in batches is refused later, unless the rows prove to be few.
        with suppress(Unsupported):
            others["encoding"] = (partial(_observe, EncodingFitter(spec.formula)), merge_summaries)
    summary = DataSummary(datasets.map(partial(ModelRows.select, spec)), spec, others)
    if not summary.n_rows:
        _refuse_no_rows(datasets, spec)
    check_response(spec, summary)
    return summary


def check_response(spec: Specification, summary: DataSummary) -> None:
    """Refuse a response that, taken as a whole, cannot be fitted."""
    _ = summary.n_obs  # This raises if the records are too many to count exactly.
    if spec.dispersion == "pearson" and summary.single_trials:
        raise Unsupported(
            "Every record is one trial, and single trials cannot show overdispersion.\n"
            "Hint: fit the groups themselves; or keep them with expand(id=...), and pass that "
            "column as cluster=."
        )
    spec.family.require(summary)


def rows_in_memory(summary: DataSummary, spec: Specification) -> Batches[ModelRows] | None:
    """The rows of a stream, if the first pass could keep them all."""
    if summary.rows.held:
        return None
    sample = summary.totals["sample"]
    return Held(ModelRows.select(spec, sample.data)) if sample.share == 1 else None


def prepare(rows: Batches[ModelRows], spec: Specification, summary: DataSummary) -> ModelData:
    """Encode the rows, and reduce the design to full rank unless the fitter wants every column."""
    if rows.held:
        encoding, batches, sample = _encode_in_memory(rows.whole())
    else:
        encoding, batches, sample = _encode_stream(rows.nonempty(), spec, summary)
    columns = len(encoding.names)
    model = Model(
        layout=spec.layout,
        encoding=encoding,
        offset=spec.offset,
        family=spec.family.provisional(),
        link=spec.link,
        kept=np.arange(columns),
        null=np.zeros((columns, 0)),
        sign=summary.sign if spec.link.has_pole else 0,
    )
    if not model.eliminates:
        require_dense(columns * model.family.predictors)
    data = ModelData(spec, summary, batches, Likelihood(model, batches, sample))
    if spec.keeps_aliased:
        return data
    # Columns that are clearly independent in a subsample are independent in all the rows.
    if sample is not None and _is_well_conditioned(model, sample):
        return data
    kept, null, basis = full_rank(batches.map(partial(_with_initial_weights, model)), columns)
    if not len(kept):
        raise InvalidModel("Every column of the design is 0, so there is nothing to estimate.")
    if len(kept) == columns and not basis:
        return data
    return data.with_model(replace(model, null=null)).with_columns(kept, basis)


def _encode_in_memory(rows: ModelRows) -> _Encoded:
    with rows.reporting_rows():
        encoding, design = encode(rows.spec.formula, rows.patterns, rows.counts)
    batch = _batch(rows, design)
    return _Encoded(encoding, Held(batch), batch.sample(rows.spec.family.predictors))


def _encode_stream(rows: Batches[ModelRows], spec: Specification, summary: DataSummary) -> _Encoded:
    fitter = EncodingFitter(spec.formula).after(summary.totals["encoding"])
    while not fitter.done:
        fitter = fitter.after(rows.fold(partial(_observe, fitter), merge_summaries))
    encode_batch = partial(_encode_batch, fitter.encoding)
    batches = rows.map(encode_batch)
    try:
        sample = encode_batch(ModelRows.select(spec, summary.totals["sample"].data))
    except InvalidData:
        batches.fold(bool, any)  # This raises the same error, with the source's row numbers.
        raise
    return _Encoded(fitter.encoding, batches, sample)


def _observe(fitter: EncodingFitter, rows: ModelRows) -> BatchSummary:
    if not len(rows):
        return BatchSummary()
    with rows.reporting_rows():
        return fitter.observe(rows.patterns, rows.counts)


def _encode_batch(encoding: Encoding, rows: ModelRows) -> Batch:
    with rows.reporting_rows():
        design = encoding.design(rows.patterns)
    return _batch(rows, design)


def _batch(rows: ModelRows, design: DesignMatrix) -> Batch:
    with rows.reporting_rows():
        offset = offset_of(rows.spec.offset, rows.patterns)
    return Batch(design, rows.response, offset, Basis(), rows)


def _is_well_conditioned(model: Model, patterns: Patterns) -> bool:
    design, weights = _with_initial_weights(model, patterns)
    return not Cholesky(design.gram(weights)).ill_conditioned.any()


def _with_initial_weights(model: Model, patterns: Patterns) -> tuple[DesignMatrix, Array]:
    """The design, with the IRLS weights of the first iteration."""
    return patterns.design, model.weights(model.initial_eta(patterns.response), patterns.response)


def _refuse_no_rows(datasets: Batches[Dataset[Layout]], spec: Specification) -> NoReturn:
    """If missing values are why no row is left, selecting the rows strictly names them."""
    strict = replace(spec, drop_missing=False)
    select = partial(ModelRows.select, strict, hint="no row would be left without these.")
    datasets.map(select).fold(len, add)
    raise Unsupported("No row carries any information, so there is nothing to fit.")
