"""`concat`: append datasets to each other."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from weightkinds.conversion.assembly import assemble
from weightkinds.conversion.common_type import Column, in_common_type, no_common_type
from weightkinds.conversion.converting import convert
from weightkinds.display import kind_of, listing
from weightkinds.errors import InvalidLayout, WeightKindsError
from weightkinds.expressions.same_value import with_common_floats
from weightkinds.layouts import Layout
from weightkinds.layouts.outcome_matching import require_same_outcomes
from weightkinds.layouts.rows import paired_responses
from weightkinds.records import refuse
from weightkinds.validation import Dataset
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import L, require_dataset


def concat(datasets: Iterable[Dataset[L]]) -> Dataset[L]:
    """Append datasets, converting each exactly to the layout of the first.

    Args:
        datasets: One or more datasets with the same covariates. Each covariate must hold one kind
            of value, such as numbers or text, in all of them.

    Returns:
        All the rows, in order, with a fresh index.

    Raises:
        InexactConversion: The covariates differ, or a value or a weight's meaning would change.
        InvalidLayout: The argument is not a list of datasets, or is empty.

    >>> monday = wk.validate(pd.DataFrame({"y": [3], "n": [9]}), wk.Binomial("y", trials="n"))
    >>> tuesday = wk.validate(pd.DataFrame({"p": [0.5], "m": [4]}), wk.Proportion("p", trials="m"))
    >>> wk.concat([monday, tuesday]).frame
       y  n
    0  3  9
    1  2  4
    """
    if isinstance(datasets, str | pd.DataFrame) or not isinstance(datasets, Iterable):
        raise InvalidLayout(f"concat takes a list of datasets, not {kind_of(datasets)}.")
    parts = list(datasets)
    if not parts:
        raise InvalidLayout("concat needs at least one dataset.")
    for place, part in enumerate(parts):
        require_dataset(part)
        _require_covariates(parts, of=0, within=place)
        _require_covariates(parts, of=place, within=0)

    layout = parts[0].layout
    frames = [_in_layout(part, layout).frame for part in parts]
    carried = {*parts[0].covariates, *layout.design_columns}
    columns = {
        name: _appended([frame[name] for frame in frames], name in carried) for name in frames[0]
    }
    frame = assemble(columns, list(columns), rows=sum(len(each) for each in frames))
    # Some rules span rows, and the layout chooses how its columns are stored.
    report, result = check_block(frame, layout)
    report.require()
    assert result is not None
    return result


def _require_covariates(parts: Sequence[Dataset[Layout]], of: int, within: int) -> None:
    present = set(parts[within].covariates)
    if absent := [name for name in parts[of].covariates if name not in present]:
        raise refuse(
            "stack tables whose covariates differ",
            f"table {of} has {listing(absent)}, but table {within} does not",
            "keep the shared covariates with select, or add the others with assign",
        )


def _in_layout(data: Dataset[Layout], layout: Layout) -> Dataset[Layout]:
    """`convert` renames outcomes when it is asked to. Here nobody has asked, so they must match."""
    if data.layout == layout:
        return data
    converted = convert(data, layout)
    for ours, theirs in paired_responses(layout, data.layout).values():
        require_same_outcomes(ours, theirs)
    return converted


def _appended(pieces: Sequence[Column], is_carried: bool) -> Any:
    try:
        return pd.concat(in_common_type(pieces) if is_carried else with_common_floats(pieces)).array
    except WeightKindsError:
        raise
    except ValueError as error:
        raise no_common_type(pieces[0]) from error
