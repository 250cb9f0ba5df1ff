"""Draws lines over a shared x axis as SVG, in panels side by side. Both axes are logarithmic. A line may end early."""

import math
from collections.abc import Mapping, Sequence

from bench.run import rounded

Lines = Mapping[str, Sequence[float]]

PANEL_WIDTH, HEIGHT = 440, 320
LEFT, RIGHT, TOP, BOTTOM = 64, 350, 48, 264
COLOURS = ("#0b6bcb", "#555", "#c2570c")
INK, GRID = "#333", "#e2e2e2"


def chart(x_title: str, xs: Sequence[int], panels: Mapping[str, Lines]) -> str:
    width = PANEL_WIDTH * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" viewBox="0 0 {width} {HEIGHT}"'
        ' font-family="sans-serif" font-size="12" role="img">',
        f"<title>{' and '.join(panels)}, by {x_title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, (title, lines) in enumerate(panels.items()):
        parts += [f'<g transform="translate({index * PANEL_WIDTH})">', *_panel(title, x_title, xs, lines), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(title: str, x_title: str, xs: Sequence[int], lines: Lines) -> list[str]:
    powers = [math.log10(y) for ys in lines.values() for y in ys]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(x / xs[0], xs[-1] / xs[0]), 1)

    def down(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(y) - low) / (high - low), 1)

    parts = [f'<text x="{LEFT}" y="26" font-size="14" font-weight="bold" fill="{INK}">{title}</text>']
    for y in (10.0**power for power in range(low, high + 1)):
        parts += [
            f'<path d="M{LEFT} {down(y)}H{RIGHT}" stroke="{GRID}"/>',
            _text(LEFT - 10, down(y), rounded(y), "end"),
        ]
    parts += [_text(across(x), BOTTOM + 16, str(x), "middle") for x in xs]
    parts.append(_text((LEFT + RIGHT) / 2, BOTTOM + 38, x_title, "middle"))
    for (name, ys), colour in zip(lines.items(), COLOURS, strict=True):
        points = [(across(x), down(y)) for x, y in zip(xs, ys, strict=False)]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in points]
        parts.append(_text(points[-1][0] + 10, points[-1][1], name, "start", colour))
    return parts


def _text(x: float, y: float, words: str, anchor: str, colour: str = INK) -> str:
    return f'<text x="{x}" y="{y}" dy="4" text-anchor="{anchor}" fill="{colour}">{words}</text>'
