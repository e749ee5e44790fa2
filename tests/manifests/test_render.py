"""What the chart renders, without a cluster."""

import os
import subprocess
import tomllib
from pathlib import Path

import msgspec
import pytest
import yaml

from gpugate.cli import main
from gpugate.demo import tools
from scripts import render
from tests.manifests.rendered import EVERY_OPTION, base, chart, one
from webhook.policy.model.config import Config, Member


def test_the_base_is_what_the_chart_renders():
    committed = {file.name: file.read_text() for file in render.BASE.iterdir()}
    assert committed == render.base_files(), "run: python -m scripts.render"


def test_rendering_gives_the_same_every_time():
    assert chart(EVERY_OPTION) == chart(EVERY_OPTION)


def test_the_chart_has_the_projects_version():
    project = tomllib.loads((render.MANIFESTS.parent / "pyproject.toml").read_text())["project"]
    found = yaml.safe_load((render.CHART / "Chart.yaml").read_text())
    assert found["version"] == found["appVersion"] == project["version"]


def config_of(objects):
    text = one(objects, "ConfigMap")["data"]["config.yaml"]
    return msgspec.convert(yaml.safe_load(text), Config)


def webhooks_of(objects):
    return [hook for found in objects for hook in found.get("webhooks", ())]


def pod_of(objects, kind):
    return one(objects, kind)["spec"]["template"]["spec"]


def test_the_shipped_configuration_is_the_default_one():
    assert config_of(base("config")) == Config()


def test_values_reach_the_configuration_and_the_selectors():
    objects = chart(EVERY_OPTION, namespace="elsewhere")
    assert config_of(objects) == Config(
        enforcement="warn",
        runtime_class_name="",
        exempt_namespaces=("infra",),
        clusters=(Member("east", "/etc/gpugate/members/east/kubeconfig"),),
    )
    assert "gpugate-system" not in yaml.safe_dump(objects)
    selectors = [hook.get("namespaceSelector") for hook in webhooks_of(objects)]
    exempt = {tuple(each["matchExpressions"][0]["values"]) for each in selectors if each}
    assert exempt == {("infra", "elsewhere")}


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet", "Job"])
def test_containers_use_real_flags_and_mounted_files(kind):
    (container,) = pod_of(chart(EVERY_OPTION), kind)["containers"]
    _, name, *arguments = container["command"] + container.get("args", [])
    flags = {flag for option in main.get_command(None, name).params for flag in option.opts}
    mounts = [mount["mountPath"] for mount in container.get("volumeMounts", ())]
    for flag, _, value in (argument.partition("=") for argument in arguments):
        assert flag in flags
        if value.startswith("/"):
            assert any(Path(value).is_relative_to(mount) for mount in mounts), value


@pytest.mark.parametrize("issuer", [{}, {"name": "corporate", "kind": "ClusterIssuer"}])
def test_cert_manager_issues_what_is_mounted_and_injected(issuer):
    objects = chart({"tls": {"source": "cert-manager", "issuerRef": issuer}})
    certificate = one(objects, "Certificate", "gpugate-webhook")["spec"]
    assert certificate["dnsNames"] == ["gpugate-webhook.gpugate-system.svc"]
    assert certificate["issuerRef"] == (issuer or {"name": "gpugate-ca"})
    assert any(found["kind"] == "Issuer" for found in objects) == (not issuer)
    volume = {"name": "tls", "secret": {"secretName": certificate["secretName"]}}
    assert volume in pod_of(objects, "Deployment")["volumes"]
    injected = {"cert-manager.io/inject-ca-from": "gpugate-system/gpugate-webhook"}
    assert [o["metadata"]["annotations"] for o in objects if "webhooks" in o] == [injected] * 2
    assert "secrets" not in str(one(objects, "Role", "gpugate-webhook"))


def test_the_nri_plugin_is_asked_for_the_labelers_driver():
    objects = chart({"labeler": {"nriPlugin": True, "podAnnotations": {"a": "b"}}})
    template = one(objects, "DaemonSet")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    request = {f"nvidia.cdi.k8s.io/container.{container['name']}": "management.nvidia.com/gpu=all"}
    assert template["metadata"]["annotations"] == {"a": "b", **request}
    assert template["spec"] == pod_of(chart(), "DaemonSet")


@pytest.mark.parametrize("more", [{}, EVERY_OPTION["labeler"]], ids=["alone", "with the rest"])
def test_the_labeler_finds_a_driver_in_a_folder_of_the_node(more):
    folder = "/home/kubernetes/bin/nvidia"
    pod = pod_of(chart({"labeler": {"driverInstallDir": folder, **more}}), "DaemonSet")
    (container,) = pod["containers"]
    volumes = {each["name"]: each.get("hostPath", {}).get("path") for each in pod["volumes"]}
    mounts = {volumes[each["name"]]: each for each in container["volumeMounts"]}
    search = {"name": "LD_LIBRARY_PATH", "value": f"{mounts[folder]['mountPath']}/lib64"}
    assert search in container["env"]
    assert (mounts[folder]["readOnly"], container["securityContext"]["privileged"]) == (True, True)


def role_rules(objects):
    return {(o["kind"], o["metadata"]["name"]): o["rules"] for o in objects if "rules" in o}


@pytest.mark.parametrize("closed", [True, False])
def test_pods_with_claims_fail_closed_unless_that_is_turned_off(closed):
    hooks = webhooks_of(chart({"claims": {"failClosed": closed}}))
    closing = {hook["name"]: hook for hook in hooks if hook["failurePolicy"] == "Fail"}
    (selected,) = closing["gpu-pods.gpugate.io"]["objectSelector"]["matchExpressions"]
    assert selected["values"] == ["gpu", "claim"][: 1 + closed]
    assert ("spec.resourceClaims" in str(closing["unlabelled.gpu-pods.gpugate.io"])) == closed
    names = [hook["name"] for hook in hooks]
    assert ("unlabelled.other-pods.gpugate.io" in names) != closed


def test_values_that_an_earlier_release_lacked_have_their_defaults():
    assert chart({"claims": None, "tenantView": None, "reclaim": None}) == chart()


def test_only_reclaim_enabled_grants_the_right_to_evict():
    off, on = role_rules(chart()), role_rules(chart({"reclaim": {"enabled": True}}))
    added = [
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]},
    ]
    gained = {role: [rule for rule in on[role] if rule not in off[role]] for role in on}
    assert {role: rules for role, rules in gained.items() if rules} == {
        ("ClusterRole", "gpugate-webhook"): added,
        ("ClusterRole", "gpugate-home"): added,
    }
    assert "eviction" not in str(off)


def test_the_kustomize_component_grants_what_reclaim_enabled_does(tmp_path):
    manifests = os.path.relpath(render.MANIFESTS, tmp_path)
    overlay = {"resources": [manifests], "components": [f"{manifests}/reclaim"]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    kubectl = tools.fetch(*tools.CONTROL_PLANE) / "kubectl"
    text = subprocess.check_output([kubectl, "--kubeconfig=/dev/null", "kustomize", tmp_path])
    built = role_rules(yaml.safe_load_all(text))
    wanted = role_rules(chart({"reclaim": {"enabled": True}, "ungateOnUninstall": False}))
    assert {role: sorted(map(yaml.safe_dump, rules)) for role, rules in built.items()} == {
        role: sorted(map(yaml.safe_dump, rules)) for role, rules in wanted.items()
    }


BAD_VALUES = {
    "a switch in quotes": ({"reclaim": {"enabled": "false"}}, "reclaim.enabled"),
    "a relative folder": ({"labeler": {"driverInstallDir": "bin/nvidia"}}, "driverInstallDir"),
    "a misspelt key": ({"webhook": {"replica": 3}}, "replica"),
    "an unknown source": ({"tls": {"source": "vault"}}, "tls.source"),
    "a Secret with no CA": ({"tls": {"source": "secret", "secretName": "s"}}, "tls.caBundle"),
    "a CA with no Secret": ({"tls": {"source": "secret", "caBundle": "PEM"}}, "tls.secretName"),
    "a member with no Secret": ({"members": [{"name": "east"}]}, "secretName"),
}


@pytest.mark.parametrize(("values", "named"), BAD_VALUES.values(), ids=BAD_VALUES)
def test_a_bad_value_is_named(values, named):
    with pytest.raises(ValueError, match=named):
        chart(values)
