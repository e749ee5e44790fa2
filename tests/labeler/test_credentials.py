"""What the labeler's credentials do beyond the webhook's, which share their code."""

import json
import sys

import pytest

from labeler import credentials
from labeler.errors import ConfigError


def kubeconfig(folder, user, tail=""):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "a", "user": user}],
    }
    (folder / "config").write_text(json.dumps(config) + tail)
    return str(folder / "config")


def provider(folder, code):
    (folder / "token.py").write_text(code)
    config = {
        "access-token": "old",
        "expiry": "2020-01-01T00:00:00Z",
        "cmd-path": sys.executable,
        "cmd-args": f"-I {folder / 'token.py'}",
        "token-key": "{.credential.access_token}",
        "expiry-key": "{.credential.token_expiry}",
    }
    return {"auth-provider": {"name": "gcp", "config": config}}


def test_an_auth_providers_expired_token_is_renewed(tmp_path):
    answer = {"credential": {"access_token": "new", "token_expiry": "2999-01-01T00:00:00Z"}}
    user = provider(tmp_path, f"print({json.dumps(answer)!r})")
    found = credentials.load(kubeconfig(tmp_path, user), None, None)
    assert found.headers == (("Authorization", "Bearer new"),)


def test_an_auth_provider_that_fails_is_named(tmp_path):
    with pytest.raises(ConfigError, match="auth-provider 'gcp' failed"):
        credentials.load(kubeconfig(tmp_path, provider(tmp_path, "exit(3)")), None, None)


def test_only_the_first_document_counts_as_for_kubectl(tmp_path):
    path = kubeconfig(tmp_path, {"token": "t"}, "\n---\nusers: []\n")
    assert credentials.load(path, None, None).headers == (("Authorization", "Bearer t"),)
