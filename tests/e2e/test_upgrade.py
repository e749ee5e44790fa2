"""This release starts on what release 96740fb left in a cluster, and carries on from there."""

import base64
import re
import ssl
import time
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpugate.demo.api import ApiError, path_of
from gpugate.demo.cluster import WEBHOOK_CONFIGURATIONS
from tests.e2e import build
from tests.e2e.observer import Observer
from tests.e2e.sandbox import dry_run
from tests.e2e.team import Team, settings
from tests.e2e.wait import consistently, eventually

SERVICE = "gpugate-webhook.gpugate-system.svc"
TEAM = {"queue": "Namespace/team", "cap": "max-gpus"}


@pytest.fixture
def stored():
    """The objects by name, as if the nodes had last been seen an hour ago."""
    text = Path(__file__).with_name("stored-by-96740fb.yaml").read_text()
    text = re.sub(r'"seen":\d+', f'"seen":{int(time.time()) - 3600}', text)
    return {obj["metadata"]["name"]: obj for obj in yaml.safe_load_all(text)}


def pems():
    """A CA, a certificate and a key of the kind that 96740fb made: P-256, for a year."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=gpugate-ca-fde3fc4d92c3")
    start = datetime.now(UTC) - timedelta(days=30)

    def sign(subject, holder, *extensions):
        serial, end = x509.random_serial_number(), start + timedelta(days=365)
        builder = x509.CertificateBuilder(issuer, subject, holder.public_key(), serial, start, end)
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, SHA256()).public_bytes(Encoding.PEM)

    return {
        "ca.crt": sign(issuer, ca_key, x509.BasicConstraints(True, 0)),
        "tls.crt": sign(
            x509.Name.from_rfc4514_string("CN=gpugate-webhook"),
            key,
            x509.BasicConstraints(False, None),
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName(map(x509.DNSName, [SERVICE, f"{SERVICE}.cluster.local"])),
        ),
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }


def restore(cluster, objects):
    """Store the objects just as they are, which takes a moment without our webhooks."""
    for name in "h100", "t4-sliced":
        cluster.api.create(build.node(name, name))
    for path in WEBHOOK_CONFIGURATIONS:
        cluster.api.delete(path)
    for obj in objects:
        eventually(lambda obj=obj: cluster.api.create(obj), outage=True)
    cluster.install()


def test_an_upgrade_keeps_what_was_stored_and_releases_the_waiting_pods(make_cluster, stored):
    cluster = make_cluster(replicas=0, controllers=False)
    api, team = cluster.api, Team(cluster.api, "team")
    cluster.create_namespace("team", annotations=settings(max_gpus=4, scheduling="strict_fifo"))
    secret, lease, pem = stored["gpugate-webhook-tls"], stored["gpugate-releaser"], pems()
    secret["data"] = {key: base64.b64encode(pem[key]).decode() for key in secret["data"]}
    del stored["gpugate-home"]
    restore(cluster, stored.values())

    with Observer(api) as observer:
        (replica,) = cluster.start_replicas(1)
        served = ssl.get_server_certificate(("127.0.0.1", replica.port))
        assert served == pem["tls.crt"].decode()

        def for_the_deleted_node(gpus):
            return dry_run(api, build.pod("default", gpus=gpus, annotations=a100))

        a100 = settings(gpu_type="A100")
        assert "scaled to zero" in eventually(lambda: for_the_deleted_node(8).warnings)[0]
        assert "no_node_fits" in for_the_deleted_node(9).body["message"]

        team.event("e-whole", "QueueFull")
        taken = api.get(lease)
        assert taken["spec"]["leaseTransitions"] == lease["spec"]["leaseTransitions"] + 1
        term = taken["metadata"]["annotations"]["gpugate.io/term"]
        assert team.get("e-whole")["metadata"]["annotations"]["gpugate.io/term"].startswith(term)

        def runs(*names, used):
            team.runs(*names)
            eventually(lambda: replica.metric("gpugate_cap_used", **TEAM) == used)

        # d-fraction, which was rounded up to one GPU, would fit but is behind the gang.
        runs("a-fraction", "b-whole", used=2.25)
        # Its pods have no label that selects a webhook, and must be guarded all the same.
        namespace, skip = "/api/v1/namespaces/team", "gpugate.io/skip-cpu-pods"
        assert eventually(lambda: api.get(namespace)["metadata"]["labels"].get(skip)) == "create"
        uncharged = {"metadata": {"annotations": {"gpugate.io/charged-to": None}}}
        for name, subresource in product(("b-whole", "e-whole"), ("", "/status")):
            with pytest.raises(ApiError, match="bypass"):
                api.patch(path_of(team.pod(name)) + subresource, uncharged)
        team.finish("a-fraction")
        runs("b-whole", "c-gang-0", "c-gang-1", used=4)
        team.finish("b-whole")
        runs("c-gang-0", "c-gang-1", "d-fraction", used=3)
        team.finish("c-gang-0", "c-gang-1")
        runs("d-fraction", "e-whole", used=3)

    assert [name[0] for name in observer.releases(["team"])] == list("abccde")
    assert api.get(secret)["data"] == secret["data"]
    assert [line for line in replica.logs() if line["level"] in ("warning", "error")] == []


def test_an_upgraded_member_goes_on_under_the_queues_of_its_home(make_cluster, stored):
    cluster = make_cluster(replicas=0, scheduler=False, controllers=False)
    cluster.create_namespace("team")
    restore(cluster, [stored["gpugate-home"], stored["e-whole"]])
    (replica,) = cluster.start_replicas(1)
    team = Team(cluster.api, "team")
    eventually(lambda: replica.metric("gpugate_cap_limit", **TEAM) == 4)
    eventually(cluster.leader)
    consistently(lambda: team.placed() == {})  # Lifting the gate is up to the home cluster.
    cluster.api.delete(stored["gpugate-home"])
    eventually(lambda: team.placed() == {"e-whole": ""})
