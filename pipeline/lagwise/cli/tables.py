"""Text and tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text


def plain(text: object, style: str = "") -> Text:
    """Users' names stay text: no markup, and no escape codes for the terminal."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """The first column is a name; the others are figures."""
    grid = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        padding=(0, 0, 0, 1),
    )
    for place, header in enumerate(headers):
        grid.add_column(plain(header), justify="right" if place else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(figure(cell)) for cell in row))
    return grid


def print_parts(parts: Iterable[RenderableType]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    for part in parts:
        console.print(part)


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}".removesuffix(".00")
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
