import re
from pathlib import Path

import msgspec
import pytest

from webhook.errors import InputError
from webhook.files.config_file import load_config, parse_config
from webhook.policy.model.config import Config, Mode, NodePool, PoolTaint

GOOD = {
    "a mode": ("mode: Hami", Config(mode=Mode.HAMI)),
    "JSON": ('{"priorityClasses": true}', Config(priority_classes=True)),
    "yes": ("priorityClasses: yes", Config(priority_classes=True)),
    "bare off": ("nodeGroupIsolation: off", Config()),
    "off, as Helm rewrites it": ("nodeGroupIsolation: false", Config()),
    "a bare 0": ("rememberNodesFor: 0", Config(remember_nodes_for="0")),
    "null is the default": ("mode:\nnodePools:\nexemptNamespaces:\nrememberNodesFor:", Config()),
    "but not for the runtime class": ("runtimeClassName:", Config(runtime_class_name=None)),
    "an empty list is empty": ("exemptNamespaces: []", Config(exempt_namespaces=())),
    "plugins keep their arguments": (
        "placement: {nodegroup: , usage: {cpu.weight: 1.50}}",
        Config(placement={"nodegroup": None, "usage": {"cpu.weight": 1.5}}),
    ),
    "an empty label is kept, an empty setting is not": (
        "nodePools: [{name: a, labels: {name: }, taints: }]",
        Config(node_pools=(NodePool("a", labels={"name": ""}),)),
    ),
    "pools are as written": (
        "nodePools: [{name: a, labels: {v: 12.10, b: true}, capacity: {cpu: 8},"
        " taints: [{key: k, value: yes, effect: NoSchedule}]}]",
        Config(
            node_pools=(
                NodePool(
                    "a",
                    labels={"v": "12.10", "b": "true"},
                    capacity={"cpu": "8"},
                    taints=(PoolTaint("k", "NoSchedule", "yes"),),
                ),
            )
        ),
    ),
}


@pytest.mark.parametrize(("text", "want"), GOOD.values(), ids=GOOD)
def test_good(text, want):
    assert parse_config(text, "c.yaml") == want


BAD = {
    "a near miss": ("node_pools: []", "unknown key 'node_pools'. Did you mean nodePools?"),
    "no near miss": ("zzz:", "unknown key 'zzz'. The keys are mode, enforcement"),
    "a nested key": ("nodePools: [{name: a, label: {}}]", "nodePools[0]: unknown key 'label'. Did"),
    "an empty key out of place": ("labels:", "unknown key 'labels'"),
    "a missing key": (
        "clusters: [{name: a}]",
        "clusters[0]: object missing required field kubeconfig",
    ),
    "a choice": ("enforcement: off", "enforcement: 'off' is not one of enforce, warn."),
    "a mode's case": ("mode: HAMi", "VolcanoVgpu, DRA. Did you mean Hami?"),
    "false is no class": (
        "runtimeClassName: false",
        "runtimeClassName: expected str or null, got bool",
    ),
    "a quoted boolean": ("priorityClasses: 'no'", "priorityClasses: expected bool, got str"),
    "one for a list": ("exemptNamespaces: a", "exemptNamespaces: expected array, got str"),
    "a nested choice": (
        "nodePools: [{name: a, taints: [{key: k, effect: noschedule}]}]",
        "nodePools[0].taints[0].effect: 'noschedule' is not one of NoSchedule, PreferNoSchedule,"
        " NoExecute. Did you mean NoSchedule?",
    ),
    "no unit": ("maxLabelAge: 600", "maxLabelAge: '600' is not a duration"),
    "no factor": ("memoryFactor: 0", "memoryFactor: '0' is not a whole number"),
    "a quantity": ("nodePools: [{name: a, capacity: {memory: 8GB}}]", "write 8Gi"),
    "a list for the file": ("- a", "the file: expected keys with values"),
    "two documents": ("mode: Hami\n---\nmode: Hami", ":3: a second document"),
    "a Markdown fence": ("```yaml\nmode: Hami\n```", "Line 1 is a Markdown fence"),
    "a no-break space": ("mode:\xa0Hami", "Line 1 has a no-break space (U+00A0)"),
    "one after a value": ("mode: Hami\xa0\n", "Line 1 has a no-break space"),
    "a key twice": ("mode: Hami\nmode: Disabled", ":2: the key 'mode' is given twice"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_bad(text, message):
    with pytest.raises(InputError, match=r"^c\.yaml:") as caught:
        parse_config(text, "c.yaml")
    assert message in str(caught.value)


def test_no_file_or_an_empty_one_is_the_defaults(tmp_path):
    path = tmp_path / "c.yaml"
    with pytest.raises(InputError, match=r"c\.yaml: cannot be read"):
        load_config(str(path))
    path.write_text("# nothing\n")
    assert load_config(str(path)) == load_config(None) == Config()


def test_the_manual_gives_every_key_with_its_default():
    manual = (Path(__file__).parents[3] / "docs/configuration.md").read_text()
    rows = dict(re.findall(r"^\| `([a-z]\w+)` \| `([^`]+)` \|", manual, re.MULTILINE))
    assert set(rows) == {field.encode_name for field in msgspec.structs.fields(Config)}
    assert parse_config("\n".join(f"{k}: {v}" for k, v in rows.items()), "manual") == Config()
    for example in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL):
        assert parse_config(example, "manual") not in (None, Config())
