"""The answer to a review, and what `enforcement: warn` makes of it."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from webhook.policy.convert.patch import Patch
from webhook.policy.messages import words
from webhook.policy.model.refusals import InvalidRequest, Refusal
from webhook.policy.model.requests import Invalid


class Verdict(Struct, frozen=True):
    outcome: ClassVar[str]
    # Why the pod is rejected or waits.
    refusal: Refusal | None = None
    warnings: tuple[str, ...] = ()
    patch: Patch = []
    # The queue that the pod is charged to, for the log.
    queue: str = ""

    def warned(self, *earlier: str) -> "Verdict":
        """With these warnings before its own, each once."""
        return replace(self, warnings=tuple(dict.fromkeys((*earlier, *self.warnings))))


class Admit(Verdict, frozen=True):
    outcome = "admit"


class Wait(Verdict, frozen=True):
    """The pod is created, and will stay at our gate for now."""

    outcome = "wait"


class Reject(Verdict, frozen=True):
    outcome = "reject"


def as_enforced(verdict: Verdict, enforced: bool) -> Verdict:
    """Where caps are not enforced, every pod is admitted, and told what would have happened."""
    if enforced or verdict.refusal is None:
        return verdict
    would = "would wait" if isinstance(verdict, Wait) else "would be refused"
    warning = f"{would}: {words.say(verdict.refusal)}"
    return Admit(warnings=(*verdict.warnings, warning), queue=verdict.queue)


def invalid(error: Invalid, enforced: bool) -> Verdict:
    return as_enforced(Reject(InvalidRequest(str(error))), enforced)
