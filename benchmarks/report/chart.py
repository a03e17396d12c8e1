"""The table of contenders as an SVG bar chart."""

from html import escape
from typing import Any

from benchmarks.contenders import CONTENDERS, FLOOR
from benchmarks.report.ratios import COLUMNS, ranked

WIDTH, TOP, ROW, BAR = 960, 68, 28, 16
LABELS_END = 330  # Room for the longest label in a wide fallback font.
# For each panel: its left edge, and the length of its longest bar.
PANELS = {"first": (384, 150), "no savepoint": (600, 150), "replay": (816, 130)}
OURS, PEER, NEUTRAL, INK = "#0c6b4b", "#8fa3b8", "#d0d4d9", "#1f2328"


def svg(result: dict[str, Any]) -> str:
    rows = ranked(result)
    bottom = TOP + ROW * len(rows)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        _text(16, 26, "Time as a multiple of the bare view (shorter is better)", bold=True),
    ]
    for number, (name, _) in enumerate(rows):
        label, y = CONTENDERS[name].label, TOP + ROW * number + 18
        shapes.append(_text(LABELS_END, y, label, anchor="end", bold=_colour(name) == OURS))
    for kind in PANELS:
        shapes += _panel(kind, rows, bottom)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        f'viewBox="0 0 {WIDTH} {bottom + 30}" font-family="Helvetica, Arial, sans-serif" '
        'font-size="13">\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def _panel(kind: str, rows: list[tuple[str, Any]], bottom: int) -> list[str]:
    left, length = PANELS[kind]
    values = {name: row[kind]["median"] for name, row in rows if kind in row}
    unit = length / max(1, *values.values())
    bare = left + unit
    bars, labels = [], []
    for number, (name, _) in enumerate(rows):
        if name in values:
            y = TOP + ROW * number + (ROW - BAR) / 2
            bars.append(
                f'<rect x="{left}" y="{y}" width="{unit * values[name]:.1f}" height="{BAR}" '
                f'fill="{_colour(name)}"/>'
            )
            # In a column before the bars, where no line crosses them.
            value, bold = f"{values[name]:.2f}", _colour(name) == OURS
            labels.append(_text(left - 6, y + 12, value, anchor="end", bold=bold))
    return [
        _text(left - 36, TOP - 12, COLUMNS[kind], bold=True),
        *bars,
        f'<path d="M{bare:.1f} {TOP}V{bottom + 4}" stroke="{INK}"/>',
        _text(bare, bottom + 19, "bare view", anchor="middle"),
        *labels,
    ]


def _colour(name: str) -> str:
    if name == FLOOR.name:
        return NEUTRAL
    return PEER if CONTENDERS[name].requirements else OURS


def _text(x: float, y: float, text: str, *, anchor: str = "start", bold: bool = False) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{INK}" '
        f'font-weight="{"bold" if bold else "normal"}">{escape(text)}</text>'
    )
