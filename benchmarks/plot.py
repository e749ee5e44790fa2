"""The one plot: each server's CPU against the size of the cluster, on logarithmic axes."""

from html import escape
from math import ceil, floor, log10

from benchmarks.results import number

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 86, 510, 50, 365
_LABEL_HEIGHT = 16
# Okabe and Ito's palette, which stays distinct to the colour-blind.
_COLOURS = ("#555555", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00")


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222222") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def svg(title: str, curves: dict[str, dict[int, float]]) -> str:
    sizes = sorted({size for curve in curves.values() for size in curve})
    values = [value for curve in curves.values() for value in curve.values()]
    low, high = floor(log10(min(values))), ceil(log10(max(values)))

    def x(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * log10(size / sizes[0]) / (log10(sizes[-1] / sizes[0]) or 1)

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (log10(value) - low) / (high - low or 1)

    shapes = [
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#ffffff"/>',
        _text(LEFT, 28, title),
        _text((LEFT + RIGHT) / 2, BOTTOM + 42, "Nodes, with ten pods on each", "middle"),
        *(_text(x(size), BOTTOM + 20, f"{size:,}", "middle") for size in sizes),
    ]
    for tick in (10**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{LEFT} {y(tick):.1f}H{RIGHT}" stroke="#dddddd"/>')
        shapes.append(_text(LEFT - 8, y(tick) + 4, f"{tick:,}", "end"))
    coloured = zip(curves.items(), _COLOURS, strict=False)
    label_y = 0.0
    for (name, curve), colour in sorted(coloured, key=lambda each: -each[0][1][sizes[-1]]):
        last = curve[sizes[-1]]
        points = [(x(size), y(value)) for size, value in sorted(curve.items())]
        dashes = ""
        if len(points) == 1:  # It does not know the cluster.
            points, dashes = [(LEFT, y(last)), *points], ' stroke-dasharray="5 4"'
        else:
            shapes += [
                f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="{colour}"/>' for a, b in points
            ]
        path = " ".join(f"{a:.1f},{b:.1f}" for a, b in points)
        shapes.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>'
        )
        label_y = max(y(last) + 4, label_y + _LABEL_HEIGHT)
        shapes.append(_text(RIGHT + 12, label_y, f"{name}: {number(last)}", colour=colour))
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
