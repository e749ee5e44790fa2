"""A round's work depends on the lanes, so pods of many sizes must share one where they can."""

import pytest

from tests.webhook.release import model
from tests.webhook.release.replica import Replica
from webhook.policy import query
from webhook.policy.cycle.cycle import Cycle

SIZES = (3, 4, 1, 2)


def line(*, strict: bool) -> Replica:
    server = model.Server()
    server.write("nodes", "t4", model.Node("t4", model.T4, "g2"))
    server.write("queues", model.PARENT, model.Queue(model.PARENT))
    server.write("queues", "red", model.Queue("red", 4, strict=strict))
    for number, gpus in enumerate(SIZES):
        server.update(model.Pod(number, "red", gpus))
    return Replica(server).start(0)


CASES = {"strict_fifo": (True, 1, ["0"]), "greedy_capacity": (False, 4, ["0", "2"])}


@pytest.mark.parametrize(("strict", "lanes", "lifted"), CASES.values(), ids=CASES)
def test_sizes_part_lanes_only_under_a_greedy_cap(strict, lanes, lifted):
    ledger = line(strict=strict).ledger
    assert len(ledger.line.lanes) == lanes
    latest = Cycle(ledger, 0).run()
    assert [entry.uid for entry in latest.lifts] == lifted
    for entry in ledger.line.waiting:
        assert query.hold(latest, entry).needed == SIZES[int(entry.uid)]
