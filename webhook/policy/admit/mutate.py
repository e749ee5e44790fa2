"""Turn a new pod into what the cluster can schedule. The judging is left to `validate`."""

from contextlib import suppress

from msgspec.structs import replace

from webhook.policy.admit import plan
from webhook.policy.admit.plan import Choice, Plan
from webhook.policy.admit.verdict import Verdict
from webhook.policy.convert import modes, pinning
from webhook.policy.convert.annotation import Record
from webhook.policy.convert.choice import WHOLE_ONLY, Pick, Want
from webhook.policy.convert.patch import Edit
from webhook.policy.messages import wording, words
from webhook.policy.model import keys
from webhook.policy.model.caps import QueueId
from webhook.policy.model.config import Mode
from webhook.policy.model.objects import Named, Pod, Preference, PriorityClass, Taint, Toleration
from webhook.policy.model.refusals import InvalidRequest, Refusal
from webhook.policy.model.requests import Demand, Invalid
from webhook.policy.model.value import cached, quote
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import Doubt
from webhook.policy.quota.settings import PRIORITIES
from webhook.policy.quota.tree import Address
from webhook.policy.request import podfacts, resources
from webhook.policy.request.scheduling import join, tolerates
from webhook.policy.state import World

_GPU_TAINT = Taint(keys.GPU, "present", "NoSchedule")
_SHIPPED_CLASSES = {
    f"gpugate-{name}": PriorityClass(value=100 * rank, preemption_policy="Never")
    for rank, name in enumerate(PRIORITIES, 1)
}


def untouchable(world: World, pod: Pod) -> bool:
    meta = pod.metadata
    mirror = keys.MIRROR in meta.annotations and bool(pod.spec.node_name)
    return mirror or world.ledger.exempt(meta.namespace)


def mutate(world: World, pod: Pod) -> Verdict:
    verdict = Verdict()
    if untouchable(world, pod):
        return verdict
    try:
        planned = plan.make(world, pod)
    except Invalid as error:
        return _leave(world, pod, verdict, InvalidRequest(str(error)))
    book, chosen = planned.book, planned.choice
    verdict.queue = book.queue_name
    refusal = planned.refusal(world.config.mode)
    if refusal and (book.enforced or refusal.code == "sharing_disabled"):
        return _leave(world, pod, verdict, refusal)
    if chosen and not chosen.candidate:
        if book.enforced and not book.site.reach(planned.ask, world.config).landings:
            return _leave(world, pod, verdict, planned.unfit())
        verdict.warnings.append(unfit_warning(world, planned))

    edit = Edit(pod)
    preferred: tuple[Preference, ...] = ()
    terms = planned.own.terms
    if planned.groups and book.enforced:
        terms = planned.own.narrowed([planned.groups]).terms
        preferred += pinning.group_preferences(book.route.groups) if book.route.groups else ()
    if chosen:
        terms = join(terms, chosen.terms)
        preferred += chosen.preferred
    if planned.accelerated:
        _convert(world, planned, edit, verdict.warnings)
    if preferred or terms is not planned.own.terms:
        edit.node_affinity(terms, preferred)
    _enqueue(world, planned, edit, verdict.warnings)
    verdict.patch = edit.patch
    return verdict


def _leave(world: World, pod: Pod, verdict: Verdict, refusal: Refusal) -> Verdict:
    """A later webhook may yet mend the pod. But a decimal one would never reach `validate`."""
    with suppress(Invalid):
        for box in resources.split(pod)[0]:
            if any(resources.milli(name, text) % 1000 for name, text in box.gpu):
                book = world.ledger.book(world.site, Address(pod.metadata.namespace))
                return verdict.refuse(refusal, enforced=book.enforced)
    return verdict


def unfit_warning(world: World, planned: Plan) -> str:
    """Why a pod that fits no known node is admitted all the same."""
    site, ask = world.site, planned.ask
    if (name := site.fleet.unseen_name(ask.selection)) is not None:
        return f"no node is named {quote(name)} yet; the pod stays Pending until one is."
    if feasibility.may_appear(site.fleet, ask):
        what = "GPU node" if ask.demand else "node"
        return f"the cluster has no {what} yet; the pod stays Pending until one that fits joins."
    if site.tolerates_unfit(world.config):
        return f"Pending until a node that fits joins: {words.say(planned.unfit())}"
    return f"would be refused: {words.say(planned.unfit())}"


def _convert(world: World, planned: Plan, edit: Edit, warnings: list[str]) -> None:
    mode, want, chosen = world.config.mode, planned.want, planned.choice
    shares, spec = planned.asked.shares, planned.pod.spec
    if planned.default_types:
        edit.annotate(keys.GPU_TYPE, ",".join(map(str, planned.default_types)))
    if chosen and want.picked:
        modes.write_picks(edit, mode, want.picked, chosen.picks)
    elif shares:
        modes.write_shares(edit, mode, planned.boxes, shares, want.kept.shares)
    if shares:
        named = spec.scheduler_name or keys.DEFAULT_SCHEDULER
        if (planned.scheduler or named) != named:
            edit.set("/spec/schedulerName", planned.scheduler)
            if named != keys.DEFAULT_SCHEDULER:
                warnings.append(
                    f"schedulerName {quote(named)} becomes {planned.scheduler}, "
                    f"which serves shares of GPUs in mode {mode.value}."
                )
        _tolerate(planned, edit)
    if planned.runtime_class:
        edit.set("/spec/runtimeClassName", planned.runtime_class)
    known = planned.record
    if planned.runtime_class or (known and known.runtime_class):
        _hide_gpus(planned, edit, warnings)
    fresh = known is None or bool(want.picked)
    if fresh and (chosen or edit.patch):
        edit.annotate(keys.CONVERTED, _record(planned))
    if fresh and shares:
        warnings += modes.losses(planned.pod, mode, shares, want)
        if mode is Mode.NV_FRACTIONS and not want.picked and not world.site.fraction_nodes:
            warnings.append(
                "no node reports the condition gpu-fractioning.nvidia.com/Ready yet; "
                "KAI will not schedule this fraction until one does."
            )
    if chosen and chosen.candidate:
        warnings += _choice_warnings(world, planned, chosen)


def _choice_warnings(world: World, planned: Plan, chosen: Choice) -> list[str]:
    assert chosen.candidate
    found = []
    for share, pick in zip(planned.want.picked, chosen.picks, strict=True):
        if not pick.shared and not share.whole:
            why = "no shared GPU that the pod may use is large enough"
            if planned.want.multi_replica == WHOLE_ONLY:
                why = "KAI shares a GPU only with a pod's one GPU container"
            elif share.devices > 1:
                why = "the device plugin cannot give a share of each of several GPUs"
            found.append(
                f"container {quote(share.box.name)} asks for {share} but gets, and is charged, "
                f"{wording.plural(pick.count, 'whole GPU')}: {why}."
            )
    if chosen.candidate.doubt > Doubt.NONE:
        found.append(words.doubt(chosen.candidate.kind, chosen.demand))
    if chosen.needs_label and not world.site.reach(planned.ask, world.config).present:
        found.append(
            "only node pools that are scaled to zero fit, and the pod needs the label "
            f"{chosen.needs_label}. An autoscaler adds a node only if its template has that label."
        )
    return found


def _tolerate(planned: Plan, edit: Edit) -> None:
    have = planned.pod.spec.tolerations
    more = planned.choice.taints if planned.choice else ()
    added: list[Toleration] = []
    for taint in (_GPU_TAINT, *more):
        if not any(tolerates(toleration, taint) for toleration in (*have, *added)):
            added.append(Toleration(taint.key, "Exists", effect=taint.effect))
            edit.append("/spec/tolerations", have, added[-1])


def _hide_gpus(planned: Plan, edit: Edit, warnings: list[str]) -> None:
    """Under NVIDIA's runtime, an image's own NVIDIA_VISIBLE_DEVICES=all would show every GPU."""
    asked = planned.asked
    if len(planned.boxes) == 1:
        return
    served = {share.box for share in asked.shares} | {box for box, _ in asked.plain}
    for box in planned.boxes:
        if box in served:
            continue
        if podfacts.shows_gpus(edit.container(box)[1]):
            warnings.append(
                f"container {quote(box.name)} asks for no GPU, so its "
                f"{keys.VISIBLE_DEVICES} becomes void."
            )
        edit.env(box, keys.VISIBLE_DEVICES, "void")


def _record(planned: Plan) -> str:
    chosen = planned.choice
    facts = Record(
        1,
        runtime_class=planned.runtime_class,
        fits=chosen is None or chosen.candidate is not None,
        rounded_up=planned.rounded_up,
        default_type=bool(planned.default_types),
    )
    return _describe(facts, planned.asked, planned.want, chosen.picks if chosen else ())


@cached(2048)
def _describe(facts: Record, asked: Demand, want: Want, picks: tuple[Pick, ...]) -> str:
    given = ", ".join(f"{pick.resource}={pick.count}" for pick in picks)
    return str(replace(facts, asked=wording.brief(asked), given=given or wording.brief(want.kept)))


def _enqueue(world: World, planned: Plan, edit: Edit, warnings: list[str]) -> None:
    book, pod, ask = planned.book, planned.pod, planned.ask
    route, spec = book.route, pod.spec
    holdable = book.enforced and not planned.free and not spec.node_name
    gate = False
    if holdable and (route.holding or route.incomplete):
        found = book.site.reach(ask, world.config)
        price = book.price(ask.host, found if found.landings else feasibility.unforeseen(ask))
        gate = price.capped or route.incomplete
    if gate and not podfacts.gated(pod):
        edit.append("/spec/schedulingGates", spec.scheduling_gates, Named(keys.GATE))

    # Volcano gives its pods a PodGroup later, which must not move them to another queue.
    elsewhere = (
        route.queue.id != QueueId("Namespace", pod.metadata.namespace) or book.address.scheduler
    )
    fixed = (gate or elsewhere) and not route.incomplete and not route.refusal
    edit.annotate(keys.CHARGED_TO, book.queue_name if fixed else None)

    by_default = planned.scheduler in ("", keys.DEFAULT_SCHEDULER)
    if (
        world.config.priority_classes
        and planned.accelerated
        and by_default
        and not spec.priority_class_name
    ):
        name = f"gpugate-{route.queue.priority}"
        # A cluster always has some classes; a snapshot may leave them all out.
        if found_class := (world.site.priority_classes or _SHIPPED_CLASSES).get(name):
            edit.set("/spec/priorityClassName", name)
            edit.set("/spec/priority", found_class.value)
            edit.set("/spec/preemptionPolicy", found_class.preemption_policy)
        else:
            warnings.append(f"priorityClasses is on, but the PriorityClass {name} does not exist.")
