"""Outputs that change together or not at all, and that never replace an input.

Each output is first written as a draft beside its target. When all the drafts are complete, they
are renamed, which is atomic.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir

from weightkinds.display import quote
from weightkinds.errors import InvalidOption, UnreadableFile, UnwritableFile
from weightkinds.io.folders import PathLike, Paths, named_files, parts_of


@dataclass(frozen=True)
class _Draft:
    """A complete output that is not yet in place.

    Attributes:
        name: The output, as the user named it.
        path: Where the draft is.
        target: The file to replace; None for a pipe or a device, which is written to instead.
    """

    name: PathLike
    path: Path
    target: Path | None


_drafts: ContextVar[list[_Draft]] = ContextVar("drafts")


def is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a device, or "-" for standard input or output."""
    special = Path(path).is_fifo() or Path(path).is_char_device()
    return special or str(path) in ("-", "/dev/stdout", "/dev/stderr")


def require_apart(outputs: Iterable[PathLike | None], inputs: Iterable[Paths]) -> None:
    """Refuse an output that would replace an input or another output, or lie in its folder.

    Args:
        outputs: The files and folders to write. None and streams are skipped.
        inputs: The files, folders, lists and patterns that are read. "-" is standard input.

    Raises:
        InvalidOption: An output clashes.
    """
    files = [output for output in outputs if output is not None and not is_stream(output)]
    if not files:
        return
    named = [path for each in inputs for path in named_files(each)]
    taken = [_real(path) for path in named if str(path) != "-"]
    for folder in filter(Path.is_dir, named):  # It may hold links to files elsewhere.
        with suppress(OSError, UnreadableFile):  # The reader reports these.
            taken += map(_real, parts_of(folder))
    # Two names are one file if they have the same device and inode, as hard links do.
    identities = {_identity(path) for path in taken}
    if Path("-") in named:
        with suppress(OSError):  # Standard input need not have a descriptor.
            identities.add(_identity(sys.stdin.fileno()))
    identities.discard(None)
    for output in files:
        path = _real(output)
        nested = any(path.is_relative_to(other) or other.is_relative_to(path) for other in taken)
        if nested or _identity(path) in identities:
            raise InvalidOption(
                f"The output {quote(output)} would replace or change a file that this job reads "
                "or writes.\nHint: choose another name."
            )
        taken.append(path)


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _identity(file: Path | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def together() -> Iterator[list[_Draft]]:
    """The outputs that are written inside replace the old ones at the end, if all goes well."""
    outer = _drafts.get(None)
    if outer is not None:
        yield outer
        return
    drafts: list[_Draft] = []
    token = _drafts.set(drafts)
    try:
        yield drafts
        _publish(drafts)
    finally:
        _drafts.reset(token)
        for draft in drafts:
            _remove(draft.path)


@contextmanager
def whole_or_nothing(path: PathLike) -> Iterator[Path]:
    """Give a draft to write, which becomes `path` if all goes well. "-" is standard output."""
    with together() as drafts, _writing(path):
        target = None if is_stream(path) else _real(path)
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
    """Streams go first, because they cannot be taken back."""
    closed_pipe = None
    for draft in drafts:
        if draft.target is None:
            try:
                _send(draft)
            except BrokenPipeError as error:
                closed_pipe = error  # A reader such as `head` has had enough. The files are good.
    _move([(draft, draft.target) for draft in drafts if draft.target])
    if closed_pipe:
        raise closed_pipe


def _send(draft: _Draft) -> None:
    with _writing(draft.name), draft.path.open("rb") as content:
        is_stdout = str(draft.name) == "-"
        with nullcontext(sys.stdout.buffer) if is_stdout else open(draft.name, "ab") as stream:
            shutil.copyfileobj(content, stream)
            stream.flush()


def _move(moves: list[tuple[_Draft, Path]]) -> None:
    """Move each draft onto its target. If one move fails, undo those before it."""
    with ExitStack() as cleanup, ExitStack() as undo:
        for position, (draft, target) in enumerate(moves, 1):
            with _writing(draft.name):
                if target.is_file() and position < len(moves):  # The last is never undone.
                    backup = target.replace(_beside(target))
                    cleanup.callback(_remove, backup)
                    undo.callback(backup.replace, target)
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
