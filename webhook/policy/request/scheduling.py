"""Which nodes a pod will accept: its node name, selectors, required affinity and tolerations."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.objects import PodSpec, Requirement, Scheduling, Taint, Term, Toleration
from webhook.policy.model.requests import GpuRequest, Requests
from webhook.policy.model.value import Value

NAME_FIELD = "metadata.name"
EMPTY = Term()
_ANY_NODE = (Requirement("", "DoesNotExist"),)
NODE_KEYS = frozenset({keys.HOSTNAME, NAME_FIELD})


class NodeConstraints(Value, frozen=True):
    node_name: str = ""
    selector: tuple[tuple[str, str], ...] = ()
    # Any one of these must hold; none at all is no constraint.
    terms: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def alternatives(self) -> Iterator[list[Requirement]]:
        """Each way to satisfy the pod, as one list. The name field appears as a key."""
        always = [Requirement(key, "In", (value,)) for key, value in self.selector]
        if self.node_name:
            always.append(Requirement(NAME_FIELD, "In", (self.node_name,)))
        if not self.terms:
            yield always
        for term in self.terms:
            if term != EMPTY:  # To Kubernetes an empty term matches no node.
                yield [*always, *term.match_expressions, *term.match_fields]

    def pins(self, labels: frozenset[str]) -> bool:
        """Whether every alternative lists the values of one of these labels."""
        return all(
            any(r.operator == "In" and _family(r.key) in labels for r in alternative)
            for alternative in self.alternatives()
        )

    def permits(self, key: str, value: str | None) -> bool:
        """Whether a node could have this value of a label, whatever its other labels."""
        return any(
            all(holds(r, value) for r in alternative if r.key == key)
            for alternative in self.alternatives()
        )

    def listed(self, key: str) -> set[str]:
        """The values of a label that some alternative asks for."""
        return {value for each in self.alternatives() for value in _values(each, key, "In")}

    def only(self, key: str) -> str:
        """The one value of a label that the pod accepts. Empty if there are more, or none."""
        values = {value for value in self.listed(key) if self.permits(key, value)}
        return values.pop() if len(values) == 1 else ""

    def banned(self, key: str) -> set[str]:
        """The values of a label that every alternative rules out."""
        bans = [_values(each, key, "NotIn") for each in self.alternatives()]
        return set.intersection(*bans) if bans else set()

    def untolerated(self, taints: Sequence[Taint]) -> Taint | None:
        """The first of a node's taints that keeps the pod off it."""
        for taint in taints:
            # A pod that names its node skips the scheduler, so only eviction stops it.
            applies = taint.effect == "NoExecute" or not self.node_name
            if applies and not any(tolerates(each, taint) for each in self.tolerations):
                return taint
        return None

    def narrowed(self, alternatives: Sequence[Term]) -> "NodeConstraints":
        """These constraints, and also one of the alternatives."""
        return replace(self, terms=_join(self.terms, alternatives)) if alternatives else self

    def without(self, added: Term) -> "NodeConstraints":
        """Undo `narrowed` for one term."""
        terms = tuple(
            term
            if term == EMPTY
            else Term(
                tuple(r for r in term.match_expressions if r not in added.match_expressions)
                or (() if term.match_fields else _ANY_NODE),
                term.match_fields,
            )
            for term in self.terms
        )
        return replace(self, terms=() if Term(_ANY_NODE) in terms else terms)

    def merged(self, scheduling: Scheduling) -> "NodeConstraints":
        """With a RuntimeClass's selector and tolerations merged in."""
        return replace(
            self,
            selector=(*self.selector, *scheduling.node_selector.items()),
            tolerations=(*self.tolerations, *scheduling.tolerations),
        )


class PodRequest(Value, frozen=True):
    """A pod as its scheduler sees it."""

    gpus: GpuRequest
    requests: Requests
    constraints: NodeConstraints
    priority: int = 0
    # Whether it may preempt pods of a lower priority.
    preempts: bool = True
    default_scheduler: bool = True

    def narrowed(self, term: Term) -> "PodRequest":
        return replace(self, constraints=self.constraints.narrowed([term]))


def _values(requirements: list[Requirement], key: str, operator: str) -> set[str]:
    return {v for r in requirements if r.key == key and r.operator == operator for v in r.values}


def _family(key: str) -> str:
    """A partition's product label names a type, just as the card's does."""
    return keys.PRODUCT if key.startswith(keys.MIG) and key.endswith(".product") else key


def of(spec: PodSpec) -> NodeConstraints:
    affinity = spec.affinity and spec.affinity.node_affinity
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    terms = required.node_selector_terms if required else ()
    selector = tuple(spec.node_selector.items())
    return NodeConstraints(spec.node_name, selector, terms, spec.tolerations)


def holds(requirement: Requirement, value: str | None) -> bool:
    """Whether a node meets a requirement, given its value of that label or None."""
    operator, values = requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if operator not in ("Gt", "Lt") or value is None or len(values) != 1:
        return False
    try:
        difference = int(value) - int(values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key not in ("", taint.key) or toleration.effect not in ("", taint.effect):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return holds(Requirement(taint.key, toleration.operator, (toleration.value,)), taint.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _join(terms: Sequence[Term], alternatives: Sequence[Term]) -> tuple[Term, ...]:
    """Terms that match where one of each list does. Requirements are appended, never repeated."""
    if not terms or not alternatives:
        return tuple(terms or alternatives)
    joined: list[Term] = []
    for term in terms:
        options = [term] if term == EMPTY else [_both(term, other) for other in alternatives]
        joined += [term] if term in options else options
    return tuple(joined)


def _both(term: Term, other: Term) -> Term:
    expressions = tuple(r for r in other.match_expressions if r not in term.match_expressions)
    fields = tuple(r for r in other.match_fields if r not in term.match_fields)
    return Term(term.match_expressions + expressions, term.match_fields + fields)
