"""Who holds how much of each cap, as running totals. One event loop owns it."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from operator import add, sub
from weakref import WeakValueDictionary

from msgspec.structs import replace

from webhook.policy.cluster import Site
from webhook.policy.model.caps import Cap
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Kind
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import Demand, Invalid
from webhook.policy.model.value import cached
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import land
from webhook.policy.nodes.feasibility import Reach
from webhook.policy.pending import Line
from webhook.policy.quota import tree
from webhook.policy.quota.charge import Price
from webhook.policy.quota.podinfo import Book, Entry, Gang, State, Tally
from webhook.policy.quota.tree import Address, Queues
from webhook.policy.request import podfacts
from webhook.policy.request.scheduling import Ask

# Nothing tells a webhook that a create failed, so what it admitted counts only this long.
RESERVATION_SECONDS = 2.0
# Ends the uid under which the growth of a resized pod is reserved.
RESIZE = "/resize"


class Ledger:
    def __init__(self, queues: Queues, config: Config, own_namespace: str) -> None:
        self.queues = queues
        self.config = config
        self.own_namespace = own_namespace
        self.entries: dict[str, Entry] = {}
        self.books: dict[tuple[Site, Address], Book] = {}
        self.gangs: dict[tuple[str, str, str], Gang] = {}
        self.line = Line()
        self._tallies: WeakValueDictionary[object, Tally] = WeakValueDictionary()
        self._reservations: deque[Entry] = deque()
        self._on_node: dict[tuple[Site, str], list[Entry]] = {}
        # Each unbound pod, and the reach that its price is known to be right for.
        self._unbound: dict[Entry, Reach | None] = {}
        self._terminating: set[Entry] = set()
        self._revisions: dict[Site, tuple[int, bool]] = {}

    # Books and totals.

    def exempt(self, namespace: str) -> bool:
        return namespace == self.own_namespace or namespace in self.config.exempt_namespaces

    def book(self, site: Site, address: Address) -> Book:
        book = self.books.get((site, address))
        if book is None:
            book = self.books[site, address] = Book(site, address)
            self._follow(book)
        return book

    def tally(self, cap: Cap) -> Tally:
        return self._tallies.setdefault(cap.key, Tally())

    def _follow(self, book: Book) -> None:
        """Resolve a book's route, and post its pods again if that changed."""
        address = book.address
        group = book.site.pod_groups.get((address.namespace, address.pod_group or ""))
        route = self.queues.route(address, group)
        enforcement = (
            self.queues.namespace(address.namespace).enforcement or self.config.enforcement
        )
        enforced = enforcement == "enforce" and not self.exempt(address.namespace)
        tallies = tuple(map(self.tally, route.caps))
        depths = tuple(self._tallies.setdefault(each.id, Tally()) for each in route.accounts)
        moved = list(book.entries)
        if moved:
            if (route, enforced) == (book.route, book.enforced):
                return
            was = book.tallies, book.depths, book.route.holding, book.route.min_member
            if (tallies, depths, route.holding, route.min_member) == was:
                moved = [entry for entry in moved if not entry.node]
        for entry in moved:
            self._leave(entry)
        book.follow(route, tallies, depths, enforced)
        for entry in moved:
            self._enter(entry)

    def reroute(self, books: Iterable[Book] | None = None) -> None:
        """Call this when a queue, a PodGroup or the configuration has changed."""
        for book in list(self.books.values() if books is None else books):
            self._follow(book)

    # Pods.

    def observe(self, site: Site, pod: Pod, now: float, epoch: int = 0) -> Entry | None:
        """Take a pod as the API server has it."""
        uid = pod.metadata.uid
        if podfacts.finished(pod):
            self.forget(uid)
            return None
        old = self.entries.get(uid)
        # A lift names the version that it applies to. Any other version tells its outcome.
        if old and old.state is State.LIFTING and old.version == pod.metadata.resource_version:
            old.epoch = epoch
            return old
        entry = self.draft(site, pod, now)
        entry.epoch = epoch
        if old and old.state is not State.RESERVED:
            if old.state is State.LOST and entry.deleted:
                entry.state = State.LOST
            if not entry.version and old.identity == entry.identity:
                old.epoch = epoch
                return old
            entry.seen_at = old.seen_at
            if entry.ask.host != old.ask.host:
                self.forget(uid + RESIZE)
        self._replace(entry)
        return entry

    def draft(self, site: Site, pod: Pod, now: float) -> Entry:
        """A pod's entry, not yet in the ledger. Raises Invalid for what no API server stores."""
        meta, spec = pod.metadata, pod.spec
        ask = podfacts.ask(pod, self.config.mode)
        address = tree.address(meta, spec.scheduler_name, recorded=True, vouched=bool(ask.demand))
        entry = Entry(meta.uid, meta.name, self.book(site, address), ask, State.RELEASED)
        entry.node = sys.intern(spec.node_name)
        entry.created = sys.intern(meta.creation_timestamp or "")
        entry.deleted = meta.deletion_timestamp
        entry.seen_at = now
        entry.free = not ask.demand and podfacts.controller(meta) == "DaemonSet"
        with suppress(Invalid):
            entry.gang_name, entry.gang_size = podfacts.gang(meta)
        if spec.scheduling_gates and podfacts.gated(pod):
            entry.version = meta.resource_version or "0"
            aside = entry.deleted or podfacts.held_by_others(pod)
            entry.state = State.HELD if aside else State.WAITING
        return entry

    def reserve(self, entry: Entry, price: Price | None = None) -> None:
        """Count a pod that we have just admitted, until the watch shows it or it lapses."""
        known = self.entries.get(entry.uid)
        if known is None or known.state is State.RESERVED:
            entry.state = State.RESERVED
            self._replace(entry, price)
            self._reservations.append(entry)

    def expire(self, now: float) -> bool:
        """Drop the reservations that have lapsed, and say whether there were any."""
        pending, lapsed = self._reservations, False
        while pending and pending[0].seen_at <= now - RESERVATION_SECONDS:
            entry = pending.popleft()
            if self.entries.get(entry.uid) is entry:
                self.forget(entry.uid)
                lapsed = True
        return lapsed

    def forget(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self._leave(entry)

    def _replace(self, entry: Entry, price: Price | None = None) -> None:
        old = self.entries.get(entry.uid)
        self.entries[entry.uid] = entry
        # In this order, so that a gang does not fall apart in between.
        self._enter(entry, price)
        if old:
            self._leave(old)

    @contextmanager
    def changing(self, entry: Entry) -> Iterator[None]:
        """Change an entry within this block, and the totals follow."""
        self._unpost(entry)
        yield
        self._post(entry)

    def start_lift(self, entry: Entry, steered: Ask) -> None:
        with self.changing(entry):
            entry.state, entry.steered = State.LIFTING, steered

    def cancel_lift(self, entry: Entry, state: State = State.WAITING) -> None:
        if self.entries.get(entry.uid) is entry:
            with self.changing(entry):
                entry.state, entry.steered = state, None

    # Changes around the pods.

    def on_node(self, site: Site, node: str) -> Iterable[Entry]:
        return self._on_node.get((site, node), ())

    def reprice(self, entries: Iterable[Entry]) -> None:
        for entry in list(entries):
            if entry.book.price(entry.ask.host, self.reach(entry)) != entry.price:
                with self.changing(entry):
                    pass

    def refresh(self, site: Site) -> None:
        """Price the unbound pods again if the nodes that they could land on have changed."""
        revision = site.fleet.revision, site.tolerates_unfit(self.config)
        if self._revisions.get(site) == revision:
            return
        self._revisions[site] = revision
        reaches: dict[tuple[Ask, bool], Reach] = {}
        moved = []
        for entry, was in self._unbound.items():
            if entry.book.site is site:
                key = entry.steered or entry.ask, entry.keeps_gate
                if (found := reaches.get(key)) is None:
                    found = reaches[key] = self.reach(entry)
                if found is not was:
                    self._unbound[entry] = found
                    moved.append(entry)
        self.reprice(moved)

    def sweep(self, timestamp: str) -> bool:
        """Stop or resume charging pods that are past their deletion time; drop empty books."""
        changed = False
        for entry in list(self._terminating):
            machine = entry.book.site.fleet.machines.get(entry.node)
            lost = (entry.deleted or "") < timestamp and not (machine and machine.ready)
            if lost != (entry.state is State.LOST):
                changed = True
                with self.changing(entry):
                    entry.state = State.LOST if lost else State.RELEASED
        if len(self.books) > 1024:
            self.books = {key: book for key, book in self.books.items() if book.entries}
        return changed

    def reach(self, entry: Entry) -> Reach:
        site, ask = entry.book.site, entry.steered or entry.ask
        if entry.node:
            return _bound(site.charged_as.get(entry.node), ask.demand)
        found = site.reach(ask, self.config)
        # A pod without our gate, or about to lose it, is charged even where we see no node for it.
        return found if found.landings or entry.keeps_gate else feasibility.unforeseen(ask)

    # Paired changes to the indexes and the totals.

    def _enter(self, entry: Entry, price: Price | None = None) -> None:
        book = entry.book
        book.entries[entry] = None
        if entry.node:
            self._on_node.setdefault((book.site, entry.node), []).append(entry)
            if entry.deleted:
                self._terminating.add(entry)
        name, size = entry.membership
        if name and not entry.deleted:
            key = book.site.name, book.address.namespace, name
            gang = entry.gang = self.gangs.setdefault(key, Gang(key))
            gang.members[entry] = size
            gang.size = max(gang.size, size)
        self._post(entry, price)
        if entry.gang:
            self._settle(entry.gang)

    def _leave(self, entry: Entry) -> None:
        self._unpost(entry)
        del entry.book.entries[entry]
        self._unbound.pop(entry, None)
        self._terminating.discard(entry)
        if entry.node:
            neighbours = self._on_node[entry.book.site, entry.node]
            neighbours.remove(entry)
            if not neighbours:
                del self._on_node[entry.book.site, entry.node]
        if gang := entry.gang:
            entry.gang = None
            del gang.members[entry]
            gang.size = max(gang.members.values(), default=0)
            self._settle(gang)

    def _settle(self, gang: Gang) -> None:
        """A gang's members count as waiting only once enough of them exist."""
        if not gang.members:
            del self.gangs[gang.key]
        elif gang.complete != (len(gang.members) >= gang.size):
            gang.complete = not gang.complete
            for member in gang.members:
                with self.changing(member):
                    pass

    def _post(self, entry: Entry, price: Price | None = None) -> None:
        found = None
        if price is None:
            found = self.reach(entry)
            price = entry.book.price(entry.ask.host, found)
        entry.price = price
        if not entry.node:
            self._unbound[entry] = found
        state = entry.state
        if state in (State.HELD, State.LOST):
            return
        if state is State.LIFTING or not entry.version:
            entry.column = "charged"
        elif entry.stuck or (entry.gang and not entry.gang.complete):
            entry.column = "aside"
        else:
            entry.column = "waiting"
        entry.count(add)
        if state is State.WAITING:
            self.line.add(entry)

    def _unpost(self, entry: Entry) -> None:
        if entry.state is State.WAITING:
            self.line.discard(entry)
        if entry.column:
            entry.count(sub)
            entry.column = None


@cached(2048)
def _bound(kind: Kind | None, demand: Demand) -> Reach:
    landing = land(kind, demand)
    # The watch of pods can be ahead of that of nodes.
    return Reach((landing if kind else replace(landing, group=feasibility.ANY_GROUP),))
