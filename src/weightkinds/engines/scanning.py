"""`Scan`: a lazy table, whose verbs run where the data live."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, cast

from weightkinds.conversion.converting import expanded_layout
from weightkinds.conversion.lazy import Names
from weightkinds.display import cell, quote, suggestion
from weightkinds.engines.batches import Result
from weightkinds.engines.converting import Converting
from weightkinds.engines.engine import Engine, Job, Opener
from weightkinds.engines.plan import Plan
from weightkinds.engines.pooling import Pooling
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.expressions.conditions import condition_columns
from weightkinds.io.folders import PathLike
from weightkinds.layouts import Layout, Rows
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import Missing
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import L_co
from weightkinds.validation.models import require_layout

if TYPE_CHECKING:
    import dask.dataframe


@dataclass
class _LatestRun:
    """What a scan shares with the scans that are made from it."""

    n_dropped: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class Scan(Generic[L_co]):
    """A lazy table with a layout. `scan` makes one.

    Each verb reads the source again, and validates every row that it reads. `wk.aggregate`,
    `wk.compress`, `wk.expand`, `wk.convert`, `wk.write` and `wk.fit` take a scan too.

    >>> import polars as pl
    >>> offers = pl.LazyFrame({"sold": [1, 7, 2], "shown": [4, 5, 6]})
    >>> table = wk.scan(offers, wk.Binomial("sold", trials="shown"))
    >>> table.check().n_broken, len(table.set_aside().collect())
    (1, 2)
    """

    _open: Opener
    _plan: Plan
    _latest_run: _LatestRun = field(default_factory=_LatestRun)

    @property
    def layout(self) -> L_co:
        """What the columns mean."""
        return cast(L_co, self._plan.result_layout)

    @property
    def n_dropped(self) -> int:
        """How many rows `missing="drop"` set aside when a verb last read the rows."""
        return self._latest_run.n_dropped

    def __repr__(self) -> str:
        return f"Scan of {self.layout!r}"

    # Lazy steps

    def set_aside(self) -> Self:
        """Leave out the rows that break a rule. In a survey they stay, with a weight of 0.

        Returns:
            A scan of the other rows. `rejects` gives the rows that are left out.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"k": [3, -1, 0]}), wk.Count("k")).set_aside().check()
        Valid: 2 rows of Count("k").
        """
        return self._with(sets_aside=True)

    def filter(self, condition: str) -> Self:
        """Keep the rows that meet a condition. In a survey the others stay, with a weight of 0.

        Every row of the source is still validated. To skip rows unchecked, filter the source.

        Args:
            condition: Text in the formula language, as in `Dataset.filter`.

        Returns:
            A scan of those rows.

        Raises:
            InvalidModel: The condition is not valid.
            InvalidLayout: It names a column that an earlier step has removed.

        >>> import polars as pl
        >>> table = wk.scan(pl.LazyFrame({"k": [3, 1], "age": [17, 40]}), wk.Count("k"))
        >>> table.filter("age >= 18").collect().frame
           k  age
        0  1   40
        """
        self._require_visible(condition_columns(condition))
        return self._with(conditions=(*self._plan.conditions, condition))

    def select(self, *covariates: Any) -> Self:
        """Keep only some covariates, followed by every role column.

        Args:
            *covariates: Their names.

        Returns:
            A scan that does not read the other columns.

        Raises:
            InvalidLayout: An earlier step has removed one of them.

        >>> import polars as pl
        >>> table = wk.scan(pl.LazyFrame({"k": [3], "a": [1], "b": [5]}), wk.Count("k"))
        >>> table.select("b").collect().frame.columns.tolist()
        ['b', 'k']
        """
        names = as_names(covariates)
        self._require_visible(names)
        return self._with(covariates=tuple(names))

    def response(self, response: str | Layout, *, missing: Missing = "raise") -> "Scan[Layout]":
        """Keep one response of a `Rows` layout, as `Dataset.response` does.

        Args:
            response: The name of a response, or a layout that declares one among the covariates.
            missing: For a new response, `"drop"` sets aside the rows that lack it.

        Returns:
            A scan without the columns of the other responses. They are still validated.

        Raises:
            InvalidLayout: The layout is not `Rows`, or has no such response.

        >>> import polars as pl
        >>> table = wk.scan(pl.LazyFrame({"smokes": [0, 1], "n": [8, 2]}), wk.Rows(frequency="n"))
        >>> table.response(wk.Bernoulli("smokes"))
        Scan of Bernoulli("smokes", frequency="n")
        """
        rows, plan = self.layout, self._plan
        if not isinstance(rows, Rows):
            raise InvalidLayout(f"{rows!r} has a single response, so there is none to choose.")
        chosen = rows.response_layout(response)
        if isinstance(response, str):
            return self._with(response=chosen)
        require_missing(missing)
        self._require_visible(response.columns)
        table: Scan[Layout] = self
        if plan.chooses_rows or plan.missing != missing:
            table = self.convert(rows)  # The new response is validated only after the other steps.
        name = fresh_name(response.response, rows.responses)
        declared = replace(rows, responses={**rows.responses, name: response})
        return table._with(layout=declared, response=chosen, missing=missing)

    def expand(self, *, id: str | None = None) -> "Scan[Layout]":
        """Write out each trial or copy as a row. `wk.expand(scan)` calls this.

        Args:
            id: The name of a new column that numbers each copy of each source row, from 0.

        Returns:
            A scan, which `wk.write` streams to a file.

        Raises:
            InexactConversion: The rows cannot be expanded.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"y": [1], "n": [3]}), wk.Binomial("y", trials="n")).expand()
        Scan of Bernoulli("y")
        """
        return self.convert(expanded_layout, id=id)

    def convert(
        self, layout: Layout | Callable[[Dataset[Layout]], Layout], *, id: str | None = None
    ) -> "Scan[Layout]":
        """Give the same data another layout. `wk.convert(scan, layout)` calls this.

        Args:
            layout: The new layout, or a function that chooses it from a dataset with no rows.
            id: As in `expand`.

        Returns:
            A scan, which `wk.write` streams to a file.

        Raises:
            InexactConversion: The conversion would lose or invent information.

        >>> import polars as pl
        >>> table = wk.scan(pl.LazyFrame({"y": [1], "n": [3]}), wk.Binomial("y", trials="n"))
        >>> table.convert(wk.Binomial("y", failures="rest")).collect().frame
           y  rest
        0  1     2
        """
        with self._open(self._plan) as engine:
            head = engine.head(self._plan)
        target: Any = layout(head) if callable(layout) and not isinstance(layout, type) else layout
        require_layout(target)
        converting = Converting(target, id)
        converting.prepare(head)  # With no rows, so that a refusal comes before any work.

        @contextmanager
        def open_converted(plan: Plan) -> Iterator[Engine]:
            with self._running(self._plan) as source:
                yield source.converted(self._plan, converting)

        return Scan(open_converted, Plan(target), self._latest_run)

    # Verbs that read the rows

    def check(self) -> Report:
        """Find every rule that the table breaks. Bad data never make it raise.

        Returns:
            A report with exact counts and sample rows. It cites row positions only for files and
            Dask frames. If a scan with a filter is valid, the report counts the rows that remain.

        Raises:
            UnreadableFile: A file cannot be read.
            Unsupported: The query failed.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"k": [3, -1, 0]}), wk.Count("k")).check()
        1 of 3 rows breaks the rule "non-negative": "k" cannot be negative.
          a row: k = -1
        """
        plan = self._plan.wanting([])
        with self._open(plan) as engine:
            report = engine.check(plan)
        self._latest_run.n_dropped = report.n_dropped
        return report

    def rejects(self, name: str = "rule") -> Any:
        """List the rows that break a rule, each with the first rule that it breaks.

        Args:
            name: The name of the new column.

        Returns:
            A lazy table of the source's own type. For files it is a pandas frame, whose index
            holds the positions of the rows. A filter does not hide bad rows. If a query cannot
            express the rules, as with `columns=`, the table holds a copy that is made now.

        Raises:
            InvalidData: A column of the layout is absent.
            InvalidOption: The table already has a column of that name.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"k": [3, -1, 0]}), wk.Count("k")).rejects().collect().rows()
        [(-1, 'non-negative')]
        """
        with self._open(self._plan) as engine:
            return engine.rejects(self._plan, name)

    def collect(self) -> Dataset[L_co]:
        """Read the rows into memory.

        Returns:
            The validated rows.

        Raises:
            InvalidData: A row breaks a rule.

        >>> import polars as pl
        >>> len(wk.scan(pl.LazyFrame({"k": [3, 1, 0]}), wk.Count("k")).collect())
        3
        """
        with self._running(self._plan) as engine:
            return cast(Dataset[L_co], engine.collect(self._plan))

    def aggregate(self, by: Names = None, *, max_rows: int | None = None) -> Dataset[Layout]:
        """Pool the rows that have equal covariates. `wk.aggregate(scan, by)` calls this.

        Args:
            by: The covariates to keep; all by default.
            max_rows: A limit on the rows of the result. By default it is 5 million for a query
                or a Dask frame, and files have none.

        Returns:
            A dataset in memory. The groups of a query are sorted, and those of files and Dask
            frames come in order of first appearance.

        Raises:
            InvalidData: A row breaks a rule.
            InexactConversion: The rows cannot be pooled.
            TooLarge: The result is past `max_rows`, or a total is too large to be exact.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"k": [3, 1, 0]}), wk.Count("k")).aggregate().frame
           k  exposure
        0  4         3
        """
        return self._pool("aggregate", by, max_rows)

    def compress(self, by: Names = None, *, max_rows: int | None = None) -> Dataset[Layout]:
        """Merge identical rows into a frequency. `wk.compress(scan, by)` calls this.

        Args:
            by: The covariates to keep; all by default.
            max_rows: As in `aggregate`.

        Returns:
            A dataset in memory, on which every statistic is that of the full table.

        Raises:
            InvalidData: A row breaks a rule.
            InexactConversion: The rows have sampling weights.
            TooLarge: The result is past `max_rows`.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"y": [1, 0, 1]}), wk.Bernoulli("y")).compress().frame
           y  frequency
        0  0          1
        1  1          2
        """
        return self._pool("compress", by, max_rows)

    def to_dask(self) -> "dask.dataframe.DataFrame":
        """Give the rows of a scan of a Dask frame as a lazy Dask frame.

        The call reads the source once, to bound the size of each new partition. Invalid data raise
        `InvalidData` when the result is computed.

        Returns:
            A Dask frame. Each partition has its own index.

        Raises:
            Unsupported: The source is not a Dask frame.

        >>> import dask.dataframe as dd
        >>> frame = dd.from_pandas(pd.DataFrame({"k": [3, -1, 0]}), npartitions=2)
        >>> len(wk.scan(frame, wk.Count("k")).set_aside().to_dask())
        2
        """
        with self._running(self._plan) as engine:
            frame: dask.dataframe.DataFrame = engine.to_dask(self._plan)
        return frame

    def write_to(self, path: PathLike) -> tuple[Layout, int]:
        """Stream the rows to a file. `wk.write(scan, path)` calls this.

        Args:
            path: The file. For a Dask frame, a name with no suffix becomes a folder of Parquet
                files, which the workers write.

        Returns:
            The layout, and the number of rows that were written.

        Raises:
            InvalidData: A row breaks a rule. An old file of that name is left as it was.
            UnwritableFile: The file cannot be written.

        >>> import polars as pl
        >>> wk.scan(pl.LazyFrame({"k": [3, 1]}), wk.Count("k")).write_to(folder / "k.parquet")
        (Count("k"), 2)
        """
        with self._running(self._plan) as engine:
            return engine.write(self._plan, path)

    def write_checked(
        self,
        *,
        rejects: PathLike | None = None,
        valid: PathLike | None = None,
        reasons: str | None = None,
    ) -> Report:
        """Check every row, and write the bad rows and the good rows to files, in one reading.

        Args:
            rejects: The file for the rows that break a rule.
            valid: The file for the other rows.
            reasons: The name of a column to add to the rejects, with each row's first broken rule.

        Returns:
            The report, as from `check`.

        Raises:
            InvalidData: Setting rows aside cannot repair the table. Nothing is written.
            InvalidOption: The source is a Dask frame, or the scan has a step such as `filter`.

        >>> import polars as pl
        >>> table = wk.scan(pl.LazyFrame({"k": [3, -1]}), wk.Count("k"))
        >>> table.write_checked(rejects=folder / "bad.csv", valid=folder / "good.csv").n_broken
        1
        """
        if rejects is None and valid is None:
            return self.check()
        if self._plan.chooses_rows or self._plan.covariates is not None:
            raise InvalidOption(
                "write_checked writes the rows of the source as they are, so it cannot follow "
                "filter, select, set_aside or response.\nHint: use rejects and wk.write."
            )
        with self._open(self._plan) as engine:
            return engine.write_checked(self._plan, rejects, valid, reasons)

    @contextmanager
    def in_passes(
        self, job: Job[Result], columns: Sequence[Any] | None, *, all_rows: bool = False
    ) -> Iterator[Result]:
        """Run a job that takes several passes over the rows. `wk.fit(scan)` is built on this.

        Args:
            job: A function of the batches, of a dataset with their columns and no rows, and of
                the number of cells that it may keep in memory.
            columns: The covariates that it uses; None for all.
            all_rows: Whether it needs every row in memory at once.

        Yields:
            What the job returns. It can take more passes until the context ends.

        Raises:
            InvalidData: A row breaks a rule.
        """
        plan = self._plan.wanting(columns)
        with self._running(plan) as engine, engine.in_passes(plan, job, all_rows) as result:
            yield result

    def _with(self, **changes: Any) -> Self:
        return replace(self, _plan=replace(self._plan, **changes))

    @contextmanager
    def _running(self, plan: Plan) -> Iterator[Engine]:
        with self._open(plan) as engine:
            yield engine
            if plan.missing == "drop":
                self._latest_run.n_dropped = engine.n_dropped

    def _pool(
        self, verb: Literal["aggregate", "compress"], by: Names, max_rows: int | None
    ) -> Dataset[Layout]:
        names = None if by is None else as_names(by)
        plan = self._plan.wanting(names)
        with self._running(plan) as engine:
            limit = engine.max_pooled_rows if max_rows is None else max_rows
            return engine.pool(plan, Pooling(verb, names, limit))

    def _require_visible(self, names: Sequence[Any]) -> None:
        """Refuse a column that `select` or `response` has removed."""
        plan = self._plan
        remaining = [*(plan.covariates or ()), *self.layout.columns]
        for name in names:
            removed = plan.covariates is not None or name in plan.layout.columns
            if removed and name not in remaining:
                hint = suggestion(name, remaining)
                raise InvalidLayout(f"The scan has no column {quote(name)}.\n{hint}")


def require_missing(missing: object) -> None:
    if missing not in ("raise", "drop"):
        raise InvalidOption(f'missing= must be "raise" or "drop", not {cell(missing)}.')
