"""What a tenant's command sends, and what it says of the answer that it gets."""

import pytest

from gpugate.inspection import tenant
from gpugate.inspection.asking import Told
from webhook.files.documents import parse_documents
from webhook.tenants.protocol import Checked, Conditions, Queues


class Answering:
    def __init__(self, found, **conditions):
        self._told = Told(found, "team", Conditions(**conditions), 1.2)

    async def ask(self, topic, found, **fields):
        self.fields = fields
        return self._told


NOTES = {
    "fresh": ({}, "namespace team, at most 2s old."),
    "stale": ({"stale": "the cache of pods is stale"}, "of unknown age, for the webhook is behind"),
    "a member is silent": ({"unread": ["east"]}, "usage leaves out cluster east"),
    "in a member": ({"homed": True}, "a home cluster sets these caps"),
    "in warn mode": ({"warns_only": True}, "enforcement is warn"),
}


@pytest.mark.parametrize(("conditions", "note"), NOTES.values(), ids=NOTES)
async def test_the_notes_say_how_far_the_view_can_be_trusted(conditions, note):
    report = await tenant.queues_report(Answering(Queues([], []), **conditions), None)
    assert note in report.notes[-1]


async def test_check_sends_no_secret():
    text = """
    - {kind: Secret, apiVersion: v1, metadata: {name: key}, stringData: {key: hunter2}}
    - {kind: Run, apiVersion: example.com/v1, metadata: {name: custom}, spec: {}}
    - {kind: Pod, apiVersion: v1, metadata: {name: train}, spec: {}}
    """
    asker = Answering(Checked([], []))
    await tenant.check(asker, parse_documents(text, "all.yaml"))
    assert [each.body["kind"] for each in asker.fields["documents"]] == ["Run", "Pod"]
