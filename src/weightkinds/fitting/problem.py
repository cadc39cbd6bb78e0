"""What a fitter is given."""

from collections.abc import Sequence

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.design.separation import separated
from weightkinds.display import counted, listing
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.layouts import Layout
from weightkinds.memory import memory_limit
from weightkinds.model.evaluation import Surface
from weightkinds.model.likelihood import Likelihood
from weightkinds.model.rows import Rows
from weightkinds.rules.violation import describe_rows, first_rows
from weightkinds.validation import Dataset


class Problem(Likelihood):
    """A model and its data, reduced to one weight for each row. Its arrays are read-only.

    Attributes:
        terms: The name of each column of `X`.
        aliased: The formula's columns that were dropped to give `X` full rank.
        intercept: The index of the intercept's column, or None.
        family: The family's name, as in `wk.fit`.
        link: The link's name.
        start: The coefficients that the user asked to start from, or None.

    >>> class Peek:
    ...     name, supports = "peek", wk.Support(models={("binomial", "logit")})
    ...     def solve(self, problem):
    ...         print(problem.terms, problem.X.shape, problem.weight.sum())
    ...         return wk.fitters()["native"].fitter.solve(problem)
    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(wk.expand(data), "dose", fitter=Peek())
    ('Intercept', 'dose') (8, 2) 481.0
    """

    def __init__(
        self,
        surface: Surface,
        rows: Rows,
        terms: Sequence[str],
        intercept: int | None,
        start: Array | None = None,
        aliased: Sequence[str] = (),
    ) -> None:
        super().__init__(surface)
        self._rows = rows
        self.terms = tuple(terms)
        self.aliased = tuple(aliased)
        self.intercept = intercept
        self.family = surface.family.name
        self.link = surface.link.name
        self.start = None if start is None else _frozen(start)

    @property
    def data(self) -> Dataset[Layout]:
        """The validated rows that the model uses, with their layout."""
        return self._rows.data

    @cached_property
    def rows(self) -> Array:
        """The row of `X` for each row of `data`."""
        return _frozen(self._rows.spread(np.arange(self._surface.design.rows)))

    @cached_property
    def X(self) -> Array:
        """The design matrix, dense and of full rank. It is built when first asked for."""
        design = self._surface.design
        size = 8 * design.rows * design.columns
        if size > 2**24 and size > memory_limit() / 4:
            raise TooLarge(
                f"This fitter needs the whole design, {design.rows:,} by {design.columns:,}, which "
                f"takes {size / 1e6:,.0f} MB. The limit is a quarter of the memory.\n"
                'Hint: the fitter "native" never builds it.'
            )
        matrix = design.matrix()
        matrix.flags.writeable = False
        return matrix

    @cached_property
    def y(self) -> Array:
        """The response on the mean's scale: a proportion, a rate or a value."""
        return _frozen(self._surface.response.y)

    @cached_property
    def weight(self) -> Array:
        """What multiplies each row's score: copies × trials, exposure or precision."""
        return _frozen(self._surface.response.weight)

    @cached_property
    def offset(self) -> Array:
        """What is added to each row's linear predictor; zeros if the model has no offset."""
        offset = self._surface.offset
        return _frozen(np.zeros(self._surface.design.rows) if offset is None else offset)

    def require_estimable(self) -> None:
        """Raise `NotEstimable` if the data are separated. Only the first call costs anything."""
        if self._separation:
            raise self._separation

    @cached_property
    def _separation(self) -> NotEstimable | None:
        surface = self._surface
        side = surface.family.boundary(surface.response)
        if side is None or not side.any():
            return None
        found, directions = separated(surface.working, side)
        if not found.any():
            return None
        reach = np.sqrt(surface.design.gram(np.ones(len(side))).diagonal())
        moves = np.abs(surface.basis.to_original(directions)) * reach[:, None]
        moving = (moves > 1e-9 * moves.max(axis=0)).any(axis=1)
        terms = [term for term, moves in zip(self.terms, moving, strict=True) if moves]
        marks = self._rows.in_source(self._rows.spread(found))
        shown = first_rows(marks)[:5]
        values = describe_rows(self._rows.source.frame, self.data.layout.columns, shown)
        evidence = "".join(f"  row {r}: {text}\n" for r, text in zip(shown, values, strict=True))
        rows = np.flatnonzero(marks).tolist()
        if len(rows) > len(shown):
            evidence += f"  and {len(rows) - len(shown):,} more\n"
        cause = "only zero counts" if self.family == "poisson" else "separation"
        return NotEstimable(
            f"There is no finite estimate ({cause}): the likelihood keeps rising as the "
            f"coefficients of {listing(terms)} run to infinity, fitting "
            f"{counted(len(rows), 'row')} perfectly.\n{evidence}"
            'Hint: merge the levels or drop the terms concerned, or pass fitter="firth" (from the '
            "plugin weightkinds-firth), whose estimates are finite.",
            terms,
            rows,
        )


def _frozen(values: Array) -> Array:
    """A copy, so that nothing a fitter does to it can reach the inference."""
    copy = np.array(values)
    copy.flags.writeable = False
    return copy
