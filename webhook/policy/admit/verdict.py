"""The answer to a review, and what `enforcement: warn` makes of a refusal."""

from dataclasses import dataclass, field
from typing import Literal

from webhook.policy.convert.patch import Patch
from webhook.policy.messages import words
from webhook.policy.model.refusals import Refusal


@dataclass(slots=True)
class Verdict:
    outcome: Literal["admit", "wait", "reject"] = "admit"
    refusal: Refusal | None = None
    warnings: list[str] = field(default_factory=list)
    patch: Patch = field(default_factory=list)
    # The queue that the pod is charged to, for the log.
    queue: str = ""

    def refuse(self, refusal: Refusal, *, enforced: bool) -> "Verdict":
        if enforced:
            self.outcome, self.refusal, self.patch = "reject", refusal, []
        else:
            self.warnings.append(f"would be refused: {words.say(refusal)}")
        return self
