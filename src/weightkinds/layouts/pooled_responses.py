"""Name the columns that several responses have after `aggregate`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from weightkinds.layouts.layout import Layout, fresh_name


def pooled_responses(responses: Mapping[str, Layout], taken: Collection[Any]) -> dict[str, Layout]:
    """Each response's layout after `aggregate`. New columns avoid the names `taken`.

    A response gets the names that it would get alone. If two want one name for different columns,
    each puts its own name first, as in `height_sd`.
    """
    users = Counter(column for layout in responses.values() for column in layout.columns)
    pooled: dict[str, Layout] = {}
    wanted_by = defaultdict(list)
    for name, layout in responses.items():
        of_others = users - Counter(layout.columns)
        pooled[name] = layout.aggregated({*taken, *of_others})
        for column in pooled[name].columns:
            if column not in layout.columns:
                wanted_by[column].append(name)

    used = {*taken, *users, *wanted_by}
    for column, names in wanted_by.items():
        can_share = all(_counts_rows(responses[name], pooled[name], column) for name in names)
        if len(names) == 1 or can_share:
            continue
        for name in names:
            new_column = fresh_name(f"{name}_{column}", used)
            used.add(new_column)
            pooled[name] = pooled[name].renamed({column: new_column})
    return pooled


def _counts_rows(layout: Layout, pooled: Layout, column: str) -> bool:
    """Whether a column that `aggregate` adds just counts the rows, as the trials of a Bernoulli."""
    is_size = pooled.role(column).adds_up and column not in pooled.response_columns
    return is_size and layout.one_unit_per_row and len(layout.columns) == 1
