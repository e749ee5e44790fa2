from collections import UserDict
from random import Random

import pytest

from webhook.policy.admit.routing import Skip
from webhook.release.label_writes import BATCH, LabelWrites, Write

ALL = Skip.CREATE_AND_STATUS


class Namespaces(UserDict):
    """Each one's label and version, with a count of the times that one is read."""

    reads = 0

    def __init__(self, labels):
        super().__init__({name: (label, "0") for name, label in labels.items()})
        self.writes, self.version = LabelWrites(self), 0

    def __getitem__(self, name):
        self.reads += 1
        return super().__getitem__(name)

    def put(self, name, label):
        self.version += 1
        self[name] = label, str(self.version)
        self.writes.changed(name)

    def apply(self, write):
        if self.get(write.namespace, ("", ""))[1] == write.version:
            self.put(write.namespace, write.label)

    def settle(self):
        while due := self.writes.take(may_add=True):
            for write in due:
                self.apply(write)
        return {name: label for name, (label, _) in self.data.items()}


def test_labels_are_taken_back_at_once_and_added_in_batches():
    lacking = dict.fromkeys(map(str, range(20)), "")
    cluster = Namespaces(lacking | {"capped": ALL, "forged": "anything"})
    cluster.writes.want(dict.fromkeys(cluster, ALL) | {"capped": Skip.NOTHING})
    first = cluster.writes.take(may_add=True)
    assert sorted(first) == [Write("capped", "0", ""), Write("forged", "0", ALL)]
    assert cluster.writes.take(may_add=False) == []
    assert len(cluster.writes.take(may_add=True)) == BATCH


def test_a_label_that_was_due_is_not_added_after_a_new_cap():
    cluster = Namespaces({"a": ""})
    cluster.writes.want({"a": ALL})
    cluster.writes.take(may_add=False)
    cluster.writes.want({"a": Skip.NOTHING})
    assert cluster.writes.take(may_add=True) == []


def test_a_write_is_repeated_only_if_it_failed():
    cluster = Namespaces({"a": ""})
    cluster.writes.want({"a": ALL})
    first = cluster.writes.take(may_add=True)
    cluster.writes.want({"a": ALL})
    assert cluster.writes.take(may_add=True) == []
    cluster.writes.retry("a")
    assert cluster.writes.take(may_add=True) == first == [Write("a", "0", ALL)]


def test_a_new_namespace_is_left_alone_until_its_label_is_known():
    cluster = Namespaces({})
    cluster.put("a", ALL)
    assert cluster.settle() == {"a": ALL}
    assert cluster.writes.has_new_namespace
    cluster.writes.want({"a": Skip.NOTHING})
    assert not cluster.writes.has_new_namespace
    assert cluster.settle() == {"a": ""}


def test_labelling_reads_each_namespace_a_few_times():
    cluster = Namespaces(dict.fromkeys(map(str, range(2000)), ""))
    cluster.writes.want(dict.fromkeys(cluster, ALL))
    assert set(cluster.settle().values()) == {ALL}
    assert cluster.reads < 10 * len(cluster)


@pytest.mark.parametrize("seed", range(20))
def test_every_label_ends_as_wanted_whatever_happens_meanwhile(seed):
    random, cluster, in_flight = Random(seed), Namespaces({}), []
    for _ in range(300):
        name = str(random.randrange(15))
        match random.choice(["put", "put", "delete", "want", "take", "apply", "apply", "fail"]):
            case "put":
                cluster.put(name, random.choice([*Skip, "anything"]))
            case "delete" if cluster.pop(name, None):
                cluster.writes.changed(name)
            case "want":
                cluster.writes.want({each: random.choice(list(Skip)) for each in cluster})
            case "take":
                in_flight += cluster.writes.take(may_add=random.random() < 0.5)
            case "apply" if in_flight:
                cluster.apply(in_flight.pop(0))
            case "fail" if in_flight:
                cluster.writes.retry(in_flight.pop(0).namespace)
    wanted = {each: random.choice(list(Skip)) for each in cluster}
    cluster.writes.want(wanted)
    for write in in_flight:
        cluster.apply(write)
    assert cluster.settle() == wanted
