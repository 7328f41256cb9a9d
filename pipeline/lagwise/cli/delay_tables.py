"""Delay curves and the choices that they leave, for a terminal."""

from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from lagwise.cli.report_tables import Report, delay_warnings
from lagwise.cli.tables import plain, print_parts, table
from lagwise.durations import format_duration, format_instant

BARS = " ▁▂▃▄▅▆▇█"
CURVE_WIDTH = 24
LISTED_SHARES = (0.5, 0.7, 0.9)
LISTED_CHANGES = 8


def print_delays(shown: Report) -> None:
    print_parts(_parts(shown))


def print_change(result: Report) -> None:
    after = "after, at present advice" if result["auto"] else "after"
    choices = [result["before"] | {"notes": ["before"]}, result["after"] | {"notes": [after]}]
    print_parts([_window_table(choices), plain(f"{result['experiment']}: {result['what']}")])


def _parts(shown: Report) -> Iterator[RenderableType]:
    window = format_duration(shown["window_ms"]) + " (auto)" * shown["window_auto"]
    facts = f": window {window}, horizon {format_duration(shown['horizon_ms'])}"
    yield Text.assemble(plain(shown["experiment"], "bold"), facts)
    yield from delay_warnings(shown)
    if curves := shown["delays"]["curves"]:
        yield from ("", "The delay by which a share of conversions has come, with 95% bounds:")
        yield _curve_table(curves)
    yield from ("", "An outcome is final after the wait; until then its impression is open:")
    yield _window_table(shown["windows"])
    yield from ("", "The horizon sets which conversions are seen at all, and the storage:")
    rows = [
        [
            format_duration(choice["horizon_ms"]),
            "now" if choice["horizon_ms"] == shown["horizon_ms"] else _change(choice),
            decimal(choice["storage_bytes"]),
        ]
        for choice in shown["horizons"]
    ]
    yield table(["horizon", "conversions", "storage"], rows)
    if shown["history"]:
        yield ""
    for change in shown["history"][-LISTED_CHANGES:]:
        when, why = format_instant(change["stamp_ms"]), change["note"] and f" ({change['note']})"
        yield plain(f"{when} {change['author']}: {change['what']}{why}", "dim")


def _curve_table(curves: Report) -> RenderableType:
    shares = curves["shares"]
    named = [("(all)", curves["pooled"]), *curves["arms"].items()]
    longest_ms = max(max(curve["quantile_ms"][shares.index(0.99)] for _, curve in named), 1)
    delays_ms = np.linspace(0, longest_ms, CURVE_WIDTH)
    rows = []
    for name, curve in named:
        heights = np.interp(delays_ms, curve["quantile_ms"], shares, left=0) * (len(BARS) - 1)
        cells = [
            "{} ({}-{})".format(
                *(
                    format_duration(curve[key][place])
                    for key in ("quantile_ms", "low_ms", "high_ms")
                )
            )
            for place in map(shares.index, LISTED_SHARES)
        ]
        drawn = "".join(BARS[round(height)] for height in heights)
        rows.append([name, curve["conversions"], *cells, drawn])
    headers = [f"{share:.0%}" for share in LISTED_SHARES]
    return table(["arm", "weight", *headers, f"0 to {format_duration(longest_ms)}"], rows)


def _window_table(choices: list[Report]) -> RenderableType:
    rows = [
        [
            format_duration(choice["window_ms"]),
            *(_share(choice[key]) for key in ("captured", "slowest_arm_captured")),
            choice["held_open"],
            ", ".join(choice["notes"]),
        ]
        for choice in choices
    ]
    return table(["window (wait)", "captured", "slowest arm", "held open", ""], rows)


def _share(share: float | None) -> str:
    return "?" if share is None else f"{share:.0%}"


def _change(choice: Report) -> str:
    return "?" if choice["conversions"] is None else f"{choice['conversions']:+.1%}"
