"""The chart routes the kinds that the webhook reads."""

import pytest

from tests.manifests.rendered import base, chart, one
from webhook.files.config_file import parse_config
from webhook.policy.workloads.kinds import KINDS

RUN = {"group": "example.com", "kind": "Run", "plural": "runs", "templates": ["spec.template"]}


def routed(objects):
    hooks = one(objects, "ValidatingWebhookConfiguration")["webhooks"]
    (hook,) = (each for each in hooks if each["name"] == "custom-workloads.gpugate.io")
    return {
        (group, version, plural)
        for rule in hook["rules"]
        for group in rule["apiGroups"]
        for version in rule["apiVersions"]
        for plural in rule["resources"]
    }


def test_every_custom_kind_of_the_table_is_routed():
    table = {(k.group, v, k.plural) for k in KINDS if not k.built_in for v in k.versions}
    assert routed(base("admission")) == table


def test_configured_kinds_are_routed_and_reach_the_configuration():
    rows = [RUN, RUN | {"kind": "Tune", "plural": "tunes", "versions": ["v2"]}]
    objects = chart({"config": {"workloads": rows}})
    added = routed(objects) - routed(base("admission"))
    assert added == {("example.com", "*", "runs"), ("example.com", "v2", "tunes")}
    text = one(objects, "ConfigMap", "gpugate-config")["data"]["config.yaml"]
    assert [row.kind for row in parse_config(text, "config.yaml").workloads] == ["Run", "Tune"]


def test_a_row_without_its_plural_does_not_render():
    with pytest.raises(ValueError, match="plural"):
        chart({"config": {"workloads": [{k: v for k, v in RUN.items() if k != "plural"}]}})
