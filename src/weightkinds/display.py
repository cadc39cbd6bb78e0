"""Names, numbers and tables as people read them. Users' text is always escaped."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from html import escape
from itertools import islice
from math import isnan
from unicodedata import category

_CONTROLS = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: object) -> str:
    """The text on one line, with whatever could steer a terminal spelt as an escape."""
    return "".join(ascii(c)[1:-1] if category(c) in _CONTROLS else c for c in str(text))


def printable_lines(text: object) -> str:
    """`printable` for text of several lines, such as another library's."""
    return "\n".join(map(printable, str(text).split("\n")))


def quote(name: object) -> str:
    """A name in double quotes, cut short if it is very long."""
    text = printable(name)
    return f'"{text}"' if len(text) <= 200 else f'"{text[:200]}..."'


def listing(names: Iterable[object], most: int = 12) -> str:
    """The first few names, in quotes and with commas between them."""
    shown = [quote(name) for name in islice(names, most + 1)]
    if len(shown) > most:
        shown[most] = "and more"
    return ", ".join(shown) or "none"


def cell(value: object) -> str:
    """A table's value, with text in quotes so that "3" and 3 look different."""
    return quote(value) if isinstance(value, str) else printable(value)


def kind_of(value: object) -> str:
    """The value's type, as in "a list" or "a dask DataFrame"."""
    library, name = type(value).__module__.partition(".")[0], type(value).__name__
    name = f"{library} {name}" if name in ("DataFrame", "Series") else name
    return printable(f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}")


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def figure(value: object) -> str:
    """A cell of a printed table. A missing value is blank."""
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.6g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else printable(value)


def suggestion(name: object, known: Iterable[object], noun: str = "columns") -> str:
    """A hint line with the nearest known name, or else with all of them."""
    names = {str(each).strip().casefold(): each for each in known}
    close = get_close_matches(str(name).casefold(), names, n=1)
    if close:
        return f"Hint: did you mean {quote(names[close[0]])}?"
    return f"Hint: the {noun} are {listing(names.values())}."


def text_table(header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: the first `left` of them to the left, the others to the right."""
    lines = [[figure(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if place < left else text.rjust(width)
            for place, (text, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def html_text(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def html_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, values: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(figure(v))}</{tag}>" for v in values) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    # The classes stop a notebook from typesetting what stands between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{line("th", header)}{body}</table>'


class Readable:
    """Shows an object's `str` at the prompt and in notebooks."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html_text(str(self))
