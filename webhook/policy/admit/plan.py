"""From a new pod to what it should become: its route, its offer, and the nodes it may use."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook.policy.convert import annotation, choice, modes, pinning
from webhook.policy.convert.annotation import Record
from webhook.policy.convert.choice import Candidate, Pick, Want
from webhook.policy.convert.diagnose import diagnose
from webhook.policy.convert.pinning import Pinning
from webhook.policy.model import gputype
from webhook.policy.model.caps import OfType
from webhook.policy.model.config import Mode
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import Pod, Preference, Taint, Term
from webhook.policy.model.refusals import (
    GpuTypeUnspecified,
    NoNodeFits,
    QueueMisconfigured,
    Refusal,
    SharingDisabled,
)
from webhook.policy.model.requests import Box, Demand, Host
from webhook.policy.model.value import Value
from webhook.policy.nodes.assignments import Doubt
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.feasibility import Reach
from webhook.policy.nodes.index import Fleet
from webhook.policy.nodes.matching import Spots
from webhook.policy.quota import tree
from webhook.policy.quota.podinfo import Book
from webhook.policy.request import podfacts, reading, resources, scheduling
from webhook.policy.request.scheduling import Ask, Selection
from webhook.policy.state import World


class Choice(Value, frozen=True):
    """The outcome of weighing the kinds of node. Without a candidate, none of them fits."""

    candidate: Candidate | None
    picks: tuple[Pick, ...]
    demand: Demand
    terms: tuple[Term, ...]
    preferred: tuple[Preference, ...]
    # The GPU taints of the kinds that the pod may use.
    taints: tuple[Taint, ...]
    # One of GFD's labels that a node must have, if there is any such.
    needs_label: str | None
    rounded_up: bool


@dataclass(slots=True)
class Plan:
    pod: Pod
    boxes: tuple[Box, ...]
    host: Host
    # The selection as the pod has it, and with the class that we would inject merged in.
    own: Selection
    selection: Selection
    asked: Demand
    want: Want
    scheduler: str
    book: Book
    record: Record | None
    gang: tuple[str | None, int]
    accelerated: bool = False
    # A DaemonSet's pod without a GPU: charged, but never held.
    free: bool = False
    groups: Term | None = None
    default_types: tuple[GpuType, ...] = ()
    runtime_class: str | None = None
    # None if there is nothing to convert or to narrow.
    choice: Choice | None = None
    ask: Ask = field(init=False)

    def refusal(self, mode: Mode) -> Refusal | None:
        """What is wrong before the nodes and the caps are weighed."""
        asked, route = self.asked, self.book.route
        if mode is Mode.DISABLED and asked.fractional:
            return SharingDisabled(asked)
        if route.refusal:
            return route.refusal
        if route.faults and (fault := route.fault(accelerators=bool(asked), capped=False)):
            return QueueMisconfigured(fault)
        if (name := self.want.untyped_other) and not self.selection.pins(TYPE_KEYS):
            typed = next((cap for cap in route.caps if isinstance(cap.meter, OfType)), None)
            return GpuTypeUnspecified(name, typed.queue) if typed else None
        return None

    def unfit(self) -> NoNodeFits:
        fleet = self.book.site.fleet
        found = diagnose(fleet, self.want, self.host.size, self.selection, self.groups)
        by_default = self.default_types or (self.record and self.record.default_type)
        return replace(found, default_type=True) if by_default else found

    @property
    def rounded_up(self) -> bool:
        """Whether a share gets a whole GPU, for want of a shared one."""
        if self.choice and self.want.picked:
            return self.choice.rounded_up
        return bool(self.record and self.record.rounded_up)


def make(world: World, pod: Pod) -> Plan:
    """Raises Invalid."""
    config, site = world.config, world.site
    meta, spec = pod.metadata, pod.spec
    boxes, host = resources.split(pod)
    written = reading.gpu_annotations(meta.annotations)
    asked = reading.asked(boxes, written)
    gang = podfacts.gang(meta)
    scheduler = spec.scheduler_name
    if asked.shares:
        scheduler = modes.scheduler(config.mode, scheduler)
    book = world.ledger.book(site, tree.address(meta, scheduler, recorded=False))
    own = scheduling.of(spec)

    types = _default_types(world, book, asked, own)
    demand = replace(asked, narrowing=replace(asked.narrowing, types=types)) if types else asked
    want = modes.want(demand, config.mode, config.multi_replica)
    known = annotation.read(meta) if written else None
    plan = Plan(pod, boxes, host, own, own, asked, want, scheduler, book, known, gang)
    plan.default_types = types
    plan.accelerated = bool(asked)
    plan.free = not plan.accelerated and podfacts.controller(meta) == "DaemonSet"
    if not plan.free:
        plan.groups = pinning.group_term(book.route.groups, config.node_group_isolation)
    if asked.shares and not spec.runtime_class_name and asked.fractional:
        _inject_class(world, plan)

    confined = plan.selection.narrowed([plan.groups]) if plan.groups else plan.selection
    settled = known and own.terms and not types
    if want.picked or (not settled and demand.narrowing):
        chosen = plan.choice = _choose(plan, confined)
        plan.ask = Ask(chosen.demand, plan.host, confined.narrowed(chosen.terms))
    else:
        plan.ask = Ask(choice.served(want, ()), plan.host, confined)
    return plan


def _default_types(world: World, book: Book, asked: Demand, own: Selection) -> tuple[GpuType, ...]:
    configured = world.config.default_gpu_type
    if not (book.route.default_types or configured) or not asked or asked.narrowing.types:
        return ()
    if own.pins(TYPE_KEYS):
        return ()
    types = book.route.default_types or gputype.parse_list(configured or "")
    return tuple(each for each in types if {each.vendor} == asked.vendors())


def _inject_class(world: World, plan: Plan) -> None:
    site, name = world.site, world.config.runtime_class_name
    if name == "auto":
        name = "nvidia" if "nvidia" in site.runtime_classes and not site.nri else None
    plan.runtime_class = name or None
    # The API server merges the class in after us; the choice must already allow for it.
    if name and (found := site.runtime_classes.get(name)):
        if found.scheduling.node_selector or found.scheduling.tolerations:
            plan.selection = plan.own.under(found.scheduling)
        if found.overhead.pod_fixed:
            spec = replace(plan.pod.spec, overhead=found.overhead.pod_fixed)
            plan.host = resources.split(replace(plan.pod, spec=spec))[1]


def _choose(plan: Plan, confined: Selection) -> Choice:
    """The best candidate that the pod can reach and that no cap rules out."""
    book, host, want = plan.book, plan.host, plan.want
    fleet = book.site.fleet
    reachable = fleet.kind_memo(_reachable)[want, fleet.view(confined).holding(host.size)]
    for candidate, alone in reachable:
        if book.price(host, alone).possible:
            return fleet.kind_memo(_choice)[want, candidate]
    return fleet.kind_memo(_choice)[want, reachable[0][0] if reachable else None]


def _reachable(fleet: Fleet, key: tuple[Want, Spots]) -> list[tuple[Candidate, Reach]]:
    """Best first; those on nodes that only might match come last."""
    want, spots = key
    return [
        (candidate, Reach((candidate.landing,)))
        for sure in (True, False)
        if (kinds := {s.kind for s in spots.each if s.tolerated and s.sure == sure})
        for candidate in fleet.kind_memo(choice.candidates)[want]
        if candidate.kind in kinds
    ]


def _choice(fleet: Fleet, key: tuple[Want, Candidate | None]) -> Choice:
    want, best = key
    candidates = fleet.kind_memo(choice.candidates)[want]
    picks = best.picks if best else choice.whole_picks(want)
    doubt = best.doubt if best else Doubt.UNKNOWN
    good = [
        each for each in candidates if each.doubt <= doubt and choice.suffices(picks, each, want)
    ]
    demand = choice.served(want, picks)
    kinds = tuple(sorted(dict.fromkeys(each.kind for each in good), key=lambda kind: kind.labels))
    by_memory = any(share.memory for share in want.picked)
    terms = fleet.kind_memo(pinning.required)[
        Pinning(kinds, demand, want.kept.narrowing, picks, by_memory)
    ]
    preferred: tuple[Preference, ...] = ()
    smallest = [
        each.kind for each in good if best and (each.picks, each.size) == (picks, best.size)
    ]
    if smallest and len(set(smallest)) < len(kinds):
        preferred = pinning.favouring(smallest, picks)
    taints = tuple(sorted({taint for kind in kinds for taint in kind.gpu_taints}))
    needed = (r.key for t in terms for r in t.match_expressions if not scheduling.holds(r, None))
    label = min((key for key in needed if key.startswith("nvidia.com/")), default=None)
    whole = any(not (p.shared or s.whole) for s, p in zip(want.picked, picks, strict=True))
    return Choice(best, picks, demand, terms, preferred, taints, label, whole)
