"""The command that converts a table. `targets` has the layouts that it can name."""

from typing import Annotated

import typer

from weightkinds.cli.flags import ReadsDataset, files_in_flags
from weightkinds.cli.root import AsJson, Output, Scheduler, TableInput, app, text_flag
from weightkinds.cli.terminal import exit_statuses, require_usable_outputs, show
from weightkinds.display import counted
from weightkinds.errors import InvalidOption


@app.command(cls=ReadsDataset)
def convert(
    context: typer.Context,
    file: TableInput,
    output: Output,
    to: Annotated[
        str,
        text_flag(
            "FORM",
            "expanded, compressed, aggregated, binomial, proportion, weighted-bernoulli, "
            "multinomial, weighted-categorical, or a layout in a .toml file.",
        ),
    ],
    by: Annotated[
        list[str] | None,
        text_flag("COLUMN", 'Keep only this covariate. Can be repeated; "" for none.'),
    ] = None,
    id: Annotated[str | None, text_flag("COLUMN", "Number each expanded copy of each row.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Write a table in another form, exactly or not at all.

    \b
    Examples:
      weightkinds convert beetles.csv rows.parquet --successes killed --trials n --to expanded
      weightkinds convert rows.parquet groups.csv --to aggregated --by dose
      weightkinds convert sqlite://shop.db people.csv --table counts --frequency n --to expanded
    """
    with exit_statuses(as_json):
        from weightkinds.cli.inputs import scanned
        from weightkinds.cli.targets import POOLED_FORMS, is_layout_file, target_chooser
        from weightkinds.io.writing import writer

        target_file = [to] if is_layout_file(to) else []
        require_usable_outputs(
            file, as_json, output, reads=[*files_in_flags(context), *target_file]
        )
        if (by is not None and to not in POOLED_FORMS) or (id is not None and to != "expanded"):
            raise InvalidOption(
                "--by goes with --to aggregated or compressed, and --id with --to expanded."
            )
        kept = None if by is None else [name for name in by if name]
        with scanned(context, file, kept or (), kept is not None, scheduler) as table:
            if to in POOLED_FORMS:
                with writer(output) as append:  # Opened first, so that a bad name costs no pass.
                    pooled = table.aggregate(kept) if to == "aggregated" else table.compress(kept)
                    append(pooled)
                layout, rows = pooled.layout, len(pooled)
            else:
                layout, rows = table.convert(target_chooser(to), id=id).write_to(output)
    if output != "-":
        document = {"path": output, "n_rows": rows, "layout": layout.to_dict()}
        show(as_json, lambda: document, f"Wrote {counted(rows, 'row')} of {layout!r} to {output}.")
