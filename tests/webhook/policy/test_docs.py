"""The manual quotes the refusals that the product gives, and has no broken link."""

import re
from pathlib import Path

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.build import fraction, gpus, memory, namespace, pod, running, whole
from tests.webhook.policy.rig import Cluster

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TROUBLESHOOTING = ROOT / "docs" / "troubleshooting.md"
NODES = [whole("a100", 8, "a"), whole("a100", 8, "b"), whole("t4")]


def said(body, *objects, **config):
    return Cluster(*NODES, *objects, **config).check(body).message


def messages():
    capped, used = namespace(max_gpus=4), running(gpus(3), "a")
    gang = gpus(notes={"gpugate.io/gang-size": 4}, labels={"gpugate.io/gang": "train"})
    return {
        "comma": said(fraction("0,5")),
        "unit": said(pod({b.GPU: 1, b.GPUMEM: "16Gi"})),
        "disabled": said(fraction("0.5"), mode="Disabled"),
        "not_found": said(gpus(labels={b.GATE: "reserch"})),
        "closed": said(gpus(labels={b.GATE: "batch"}), b.volcano_queue("batch", state="Closed")),
        "forbidden": said(gpus(labels={b.GATE: "prod"}), namespace("prod")),
        "misconfigured": said(gpus(), namespace(max_gpus="1,5")),
        "untyped": said(pod({"amd.com/gpu": 1}), namespace(max_accelerators="A100=4")),
        "memory": said(memory("48Gi", main="train")),
        "type": said(gpus(of="H100")),
        "cap": said(gpus(8), capped),
        "rounded": said(fraction("0.25"), namespace(max_gpus="0.5")),
        "node_name": said(gpus(nodeName="a"), capped),
        "depth": said(gpus(), namespace(max_gpus=4, depth=1), used),
        "full": said(gpus(2), capped, used),
        "gang": said(gang, capped),
    }


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link of a page, as the file and the anchor in it."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_quoted_message_is_real():
    blocks = re.findall(r"(?s)```text\n(.*?)```", TROUBLESHOOTING.read_text())
    quoted = {" ".join(each.split()) for block in blocks for each in block.split("\n\n")}
    assert quoted == set(messages().values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        (target, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
