"""Elections over a real Lease."""

import asyncio
import secrets
from contextlib import AsyncExitStack

import pytest

from tests.e2e.proxy import proxied
from tests.webhook.background import running, until
from webhook.clock import Clock
from webhook.release import lease
from webhook.release.lease import Election


class Race:
    """Candidates in one namespace. Each new leader notes any other that still holds or works."""

    def __init__(self, plane, stack):
        self.plane, self.stack = plane, stack
        self.namespace = f"lease-{secrets.token_hex(4)}"
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases/{lease.NAME}"
        self.candidates, self.terms, self.working, self.overlaps = [], [], [], []
        self.crash = asyncio.Event()
        plane.create_namespace(self.namespace)

    async def enter(self, identity, seconds=2):
        api, proxy = await self.stack.enter_async_context(proxied(self.plane))
        election = Election(api, Clock(), self.namespace, identity, seconds)

        async def lead(term):
            held = [other for other in self.candidates if other.held and other is not election]
            self.overlaps += self.working + held
            self.terms.append(term)
            self.working.append(election)
            try:
                await self.crash.wait()
                self.crash.clear()
                raise RuntimeError("a fault in the leader")
            finally:
                await asyncio.sleep(0.1)
                self.working.remove(election)

        self.candidates.append(election)
        election.proxy = proxy
        election.task = await self.stack.enter_async_context(running(election.run(lead)))
        return election

    async def led_by(self, election, seconds=60):
        await until(lambda: self.working == [election] and election.held, seconds)


@pytest.fixture
async def race(plane):
    async with AsyncExitStack() as stack:
        yield (made := Race(plane, stack))
    assert made.overlaps == []
    assert len(set(made.terms)) == len(made.terms)


async def test_a_clean_exit_hands_over_without_waiting_for_expiry(race):
    both = [await race.enter(name, seconds=600) for name in "ab"]
    (leader,) = await until(lambda: race.working)
    both.remove(leader)
    leader.task.cancel()
    await race.led_by(both[0])
    assert [term.split("-")[0] for term in race.terms] == ["0", "1"]


async def test_a_namesake_waits_until_the_leader_is_cut_off(race):
    await race.led_by(first := await race.enter("same", seconds=3))
    second = await race.enter("same", seconds=3)
    renewals = set()
    while len(renewals) < 7:  # more than one whole duration
        renewals.add(race.plane.api.get(race.path)["spec"]["renewTime"])
        await asyncio.sleep(0.1)
    assert len(race.terms) == 1
    first.proxy.mode = "silent"
    await race.led_by(second)
    first.proxy.cut()


async def test_a_frozen_leader_knows_at_once_and_starts_a_new_term(race, monkeypatch):
    await race.led_by(leader := await race.enter("a"))
    real = Clock.monotonic
    monkeypatch.setattr(Clock, "monotonic", lambda self: real(self) + 1.5)
    assert not leader.held
    await until(lambda: leader.held)
    await race.led_by(leader)
    assert len(race.terms) == 2


async def test_a_fault_or_a_deleted_lease_starts_a_new_term(race):
    await race.led_by(await race.enter("a"))
    race.crash.set()
    await until(lambda: len(race.terms) >= 2)
    race.plane.api.delete(race.path)
    await until(lambda: len(race.terms) >= 3)
    assert race.plane.api.get(race.path)["metadata"]["annotations"] == {lease.TERM: race.terms[-1]}
