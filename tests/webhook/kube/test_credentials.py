import base64
import json
import os
import subprocess
import sys
import tempfile
import time

import pytest

from gpugate.demo.pki import Authority
from webhook.errors import InputError
from webhook.kube import credentials


@pytest.fixture(autouse=True)
def no_ambient_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def kubeconfig(path, *, name="a", user=None, **cluster):
    cluster = {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": True, **cluster}
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return str(path)


def test_the_order_is_kubectls(tmp_path, monkeypatch):
    def namespace(flag=None, context=None):
        return credentials.load(flag, context, None).namespace

    with pytest.raises(InputError, match="no cluster to talk to"):
        namespace()
    (tmp_path / "ca.crt").write_bytes(Authority(tmp_path).file.read_bytes())
    (tmp_path / "token").write_text("t")
    (tmp_path / "namespace").write_text("in-cluster")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert namespace() == "in-cluster"
    assert credentials.load(None, None, None).server == "https://[::1]:443"
    kubeconfig(tmp_path / ".kube/config", name="home")
    assert namespace() == "home"
    files = [kubeconfig(tmp_path / name, name=name) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "none"), *files]))
    assert (namespace(), namespace(context="second")) == ("first", "second")
    assert namespace(kubeconfig(tmp_path / "flag", name="flag")) == "flag"


def plugin(code):
    version = "client.authentication.k8s.io/v1"
    code = f"import json; print(json.dumps(dict(apiVersion={version!r}, kind='x', status={code})))"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}


USERS = {
    "a token": ({"token": "t"}, {"Authorization": "Bearer t"}),
    "a file beside the kubeconfig": ({"tokenFile": "token"}, {"Authorization": "Bearer filed"}),
    "a plugin": (plugin("{'token': 'run'}"), {"Authorization": "Bearer run"}),
    "a password": ({"username": "u", "password": "p"}, {"Authorization": "Basic dTpw"}),
    "impersonation": ({"as": "u"}, {"Impersonate-User": "u"}),
    "a file before a stale token": (
        {"token": "t", "tokenFile": "token"},
        {"Authorization": "Bearer filed"},
    ),
    "an OIDC token": (
        {"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}},
        {"Authorization": "Bearer id"},
    ),
    "nobody": (None, {}),
}


@pytest.mark.parametrize(("user", "headers"), USERS.values(), ids=USERS)
def test_users(tmp_path, user, headers):
    (tmp_path / "token").write_text("filed\n")
    found = credentials.load(kubeconfig(tmp_path / "k", user=user), None, None)
    assert dict(found.headers) == {"Accept-Encoding": "identity", **headers}


BAD = {
    "no server": ({"server": ""}, "has no usable server"),
    "a bad port": ({"server": "https://127.0.0.1:x"}, "Port"),
    "a missing file": ({"certificate-authority": "gone"}, "cannot read .*gone"),
    "no key": ({"user": {"client-certificate-data": "YQ=="}}, "certificate or key cannot be used"),
    "not base64": ({"user": {"client-key-data": "a"}}, "not PEM in base64"),
    "a broken token": ({"user": {"token": "a\nb"}}, "line break"),
    "a failing plugin": ({"user": plugin("exit('log in first')")}, "plugin .* log in first"),
    "text for a switch": (
        {"insecure-skip-tls-verify": "false"},
        "skip-tls-verify: Expected `bool`",
    ),
    "a list for a user": ({"user": []}, "not a kubeconfig: user: Expected `object`"),
}


@pytest.mark.parametrize(("fields", "message"), BAD.values(), ids=BAD)
def test_bad(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"^{tmp_path}/k: .*{message}"):
        credentials.load(kubeconfig(tmp_path / "k", **fields), None, None)


def test_a_syntax_error_names_the_line_and_does_not_quote_it(tmp_path):
    (tmp_path / "k").write_text("users:\n- user: {token: SECRET]\n")
    with pytest.raises(InputError, match=f"^{tmp_path}/k: not valid YAML at line 2") as caught:
        credentials.load(str(tmp_path / "k"), None, None)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_tabs_as_windows_may_write_it(tmp_path, encoding):
    file = tmp_path / "k"
    kubeconfig(file, **{"tls-server-name": "api.test", "proxy-url": "http://127.0.0.1:2"})
    file.write_text(json.dumps(json.loads(file.read_text()), indent="\t"), encoding)
    found = credentials.load(str(file), None, None)
    assert (found.server_name, found.proxy) == ("api.test", "http://127.0.0.1:2")


def test_a_plugin_is_run_again_just_before_its_token_expires(tmp_path):
    def renew_at(user):
        return credentials.load(kubeconfig(tmp_path / "k", user=user), None, None).renew_at

    assert renew_at(plugin("dict(token='t', expirationTimestamp='1970-01-01T00:01:00Z')")) == 50
    assert renew_at(plugin("dict(token='t')")) == float("inf")
    assert renew_at({"token": "t"}) <= time.time() + 60


def test_a_client_certificate_needs_nowhere_to_write_and_keeps_its_context(tmp_path, monkeypatch):
    def load(old):
        return credentials.load(kubeconfig(tmp_path / "k", user=user), None, old)

    authority = Authority(tmp_path)
    pairs = [authority.issue(tmp_path / name, name, ()) for name in ("ada", "bob")]
    if sys.platform == "linux":
        monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    user = {"client-certificate": pairs[0][0].name}
    user["client-key-data"] = base64.b64encode(pairs[0][1].read_bytes()).decode()
    first = load(None)
    assert load(first).tls is first.tls
    user = {"client-certificate": pairs[1][0].name, "client-key": pairs[1][1].name}
    assert load(first).tls is not first.tls


def test_in_a_pod_the_official_client_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(Authority(tmp_path).file.read_bytes())
    (tmp_path / "token").write_text("t")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    code = (
        "import pathlib, sys, labeler.credentials, webhook.kube.credentials\n"
        "for module in labeler.credentials, webhook.kube.credentials:\n"
        "    module.SERVICE_ACCOUNT = pathlib.Path.home()\n"
        "    module.load(None, None, None)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kubernetes" not in loaded


def test_an_unknown_context_lists_the_known(tmp_path):
    with pytest.raises(InputError, match="no context 'b'; it has 'a'"):
        credentials.load(kubeconfig(tmp_path / "k"), "b", None)


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("a.test", True), ("a.inner.test", False), ("192.0.2.1", False), ("127.0.0.1", False)],
)
def test_proxy_variables(tmp_path, monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".inner.test,192.0.2.0/24")
    found = credentials.load(kubeconfig(tmp_path / "k", server=f"https://{host}"), None, None)
    assert found.proxy == ("http://127.0.0.1:1" if proxied else None)
