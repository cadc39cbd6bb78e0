"""Outputs that change together, or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir

from weightkinds.display import quote
from weightkinds.errors import UnwritableFile
from weightkinds.io.folders import PathLike


@dataclass(frozen=True)
class _Draft:
    """`target` is None for a pipe or a device, which is written to and never replaced."""

    name: PathLike
    path: Path
    target: Path | None


_finished: ContextVar[list[_Draft]] = ContextVar("finished")


def is_stream(path: PathLike) -> bool:
    special = Path(path).is_fifo() or Path(path).is_char_device()
    return special or str(path) in ("-", "/dev/stdout", "/dev/stderr")


@contextmanager
def together() -> Iterator[list[_Draft]]:
    """The outputs that are written inside replace the old ones at the end, if all goes well."""
    if (outer := _finished.get(None)) is not None:
        yield outer
        return
    drafts: list[_Draft] = []
    token = _finished.set(drafts)
    try:
        yield drafts
        _publish(drafts)
    finally:
        _finished.reset(token)
        for draft in drafts:
            _remove(draft.path)


@contextmanager
def whole_or_nothing(path: PathLike) -> Iterator[Path]:
    """Somewhere to write, which becomes `path` if all goes well. "-" is standard output."""
    with together() as drafts, _writing(path):
        target = None if is_stream(path) else Path(os.path.realpath(path))
        # Beside the target, and not in a private folder, whose rights Windows would pass on.
        draft = _beside(target or Path(gettempdir(), Path(path).name))
        try:
            yield draft
            if target and target.exists():
                shutil.copymode(target, draft)
        except BaseException:
            _remove(draft)
            raise
        drafts.append(_Draft(path, draft, target))


def _publish(drafts: list[_Draft]) -> None:
    """Streams go first, as they cannot be taken back. A failed move undoes those before it."""
    for draft in drafts:
        if draft.target is None:
            with _writing(draft.name), draft.path.open("rb") as content:
                piped = str(draft.name) == "-"
                with nullcontext(sys.stdout.buffer) if piped else open(draft.name, "ab") as stream:
                    shutil.copyfileobj(content, stream)
                    stream.flush()
    moves = [(draft, draft.target) for draft in drafts if draft.target]
    with ExitStack() as cleanup, ExitStack() as undo:
        for draft, target in moves:
            with _writing(draft.name):
                if target.is_file() and draft is not moves[-1][0]:
                    cleanup.callback(_remove, old := target.replace(_beside(target)))
                    undo.callback(old.replace, target)
                is_new = not target.exists()
                draft.path.replace(target)
                if is_new:
                    undo.callback(_remove, target)
        undo.pop_all()


def _beside(target: Path) -> Path:
    return target.with_name(f".weightkinds-{token_hex(8)}{target.suffix}")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise UnwritableFile(f"Cannot write {quote(path)}: {reason}.") from error
