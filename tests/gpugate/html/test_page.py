"""The page that `--html` writes, read back by an HTML parser."""

import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner

from gpugate import html
from gpugate.html import plots
from gpugate.html.blocks import Heading, Note, Table, Use, UsePlot, Waits, WaitsPlot
from tests.gpugate.html.parsed import Page
from webhook.errors import InputError

NAMES = ["<script>alert(1)</script>", "$a$ and $\\frac$", "_hidden", "研究", "a&amp;b", "{{ 7 }}"]


def written(tmp_path, blocks, title="Report"):
    html.write(tmp_path / "page.html", title, blocks)
    return Page(tmp_path / "page.html")


@pytest.mark.filterwarnings("error")
def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    use = Use(NAMES[0], [0, 60, 600], {name: [1, 2] for name in NAMES}, capacity=16)
    waits = Waits(NAMES[1], {name: [1, 2, 3] for name in NAMES})
    blocks = [*map(Heading, NAMES), *map(Note, NAMES), Table(NAMES, [NAMES])]
    page = written(tmp_path, [*blocks, UsePlot([use, use]), WaitsPlot([waits, waits])], NAMES[0])

    assert page.texts["title"] == page.texts["h1"] == NAMES[:1]
    assert page.texts["h2"] == page.texts["p"] == page.texts["th"] == page.texts["td"] == NAMES
    assert page.texts["span"] == [*sorted(NAMES), "median", "95th percentile", "longest"]
    assert set(NAMES) <= set(page.texts["text"])
    assert "script" not in page.tags
    assert [link for link in page.links if not link.startswith("#")] == []


def test_control_characters_are_spelled_out(tmp_path):
    name, spelled = "a\x00\u202e\ud800", r"a\x00\u202e\ud800"
    page = written(tmp_path, [Table(["q"], [[name]]), WaitsPlot([Waits("", {name: [1, 2, 3]})])])
    assert page.texts["td"] == [spelled]
    assert spelled in page.texts["text"]


def test_many_queues_are_folded(tmp_path):
    use = Use("", [0, 86400], {f"q{i}": [i] for i in range(1, 101)}, gaps=[(0, 60)])
    waits = Waits("", {f"q{i}": [i] for i in range(1, 101)})
    page = written(tmp_path, [UsePlot([use], dates=True), WaitsPlot([waits], ["median"])])
    largest = [f"q{i}" for i in range(100, 92, -1)]
    assert page.texts["span"] == [*largest, "other (92)", "no data", "median"]
    assert {"5000", "the 15 of 100 that wait longest", "q86"} <= set(page.texts["text"])
    assert "q85" not in page.texts["text"]


@pytest.mark.filterwarnings("error")
def test_plots_of_nothing(tmp_path):
    uses = [Use("a", [], {}), Use("b", [0, 0], {"q": [0]})]
    page = written(tmp_path, [UsePlot(uses), WaitsPlot([Waits("a", {})])])
    assert page.tags["svg"] == 2


def test_thinning_keeps_the_area():
    random = np.random.default_rng(1)
    times, values = np.cumsum(random.random(5001)), random.random(5000)
    edges, means = plots._thinned(times, values)
    assert len(means) == plots.MOST_STEPS
    assert np.diff(edges) @ means == pytest.approx(np.diff(times) @ values)


@click.command()
@html.option
def command(html_file):
    click.echo("the work")


@pytest.mark.parametrize(
    ("name", "absent", "message"),
    [
        ("a.html", "matplotlib", "--html needs matplotlib. Install the extra"),
        ("none/a.html", "nothing", "there is no folder"),
    ],
)
def test_what_would_fail_is_refused_before_the_work(tmp_path, monkeypatch, name, absent, message):
    monkeypatch.setitem(sys.modules, absent, None)
    result = CliRunner().invoke(command, ["--html", str(tmp_path / name)])
    assert isinstance(result.exception, InputError)
    assert message in str(result.exception)
    assert result.output == ""


def test_a_failed_write_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="File name too long"):
        html.write(tmp_path / ("a" * 300), "", [])
