"""Lays the blocks out in the template."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpugate.html import plots
from gpugate.html.blocks import Block, UsePlot, WaitsPlot
from gpugate.terminal import plain


def render(title: str, blocks: Iterable[Block]) -> str:
    environment = Environment(
        loader=PackageLoader("gpugate.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["plain"] = plain
    drawn = [plots.draw(b) if isinstance(b, UsePlot | WaitsPlot) else b for b in blocks]
    return environment.get_template("page.html").render(
        title=title, blocks=[(type(block).__name__, block) for block in drawn]
    )
