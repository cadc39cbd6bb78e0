"""The command that lists the fitters."""

from weightkinds.cli.root import AsJson, app
from weightkinds.cli.terminal import show


@app.command()
def fitters(as_json: AsJson = False) -> None:
    """List the installed fitters, and any plugin that failed to load.

    \b
    Example:
      weightkinds fitters --json
    """
    from weightkinds.glm import fitting

    found = fitting.fitters()
    document = {name: info.to_dict() for name, info in found.items()}
    show(as_json, lambda: document, "\n".join(map(str, found.values())))
