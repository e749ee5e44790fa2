"""What a held pod waits for and blocks, where its caps are divided or follow the nodes.

The waitlist compares holds with the room in a cap that any queue may have. A pod's own guarantees
come on top of that, so they are taken out of its amounts here.
"""

import dataclasses
from collections.abc import Mapping, Set

from webhook.policy.cycle.holds import Hold
from webhook.policy.model.caps import Cap
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.quota.ledger import Snapshot

# Less than any pod asks: the pod is tried again whenever there is room at all.
ANY_ROOM = ratio(1, 10**9)


def adjust(hold: Hold, needs: Mapping[Cap, Number], exempt: Set[Cap], usage: Snapshot) -> Hold:
    """`exempt` are the caps at which the pod is within its guarantee."""
    waits_for = {cap: least for cap, least in hold.waits_for.items() if cap not in exempt}
    guaranteed = {cap: least for cap, least in hold.waits_for.items() if cap in exempt}
    # `needs` ends at a gang's first member that had no room. These are for all of its members.
    options = [each.usage for each in hold.turn.landings]
    whole = {c: min((o.get(c.resource, n) for o in options), default=n) for c, n in needs.items()}
    blocks = {}
    for cap, need in needs.items():
        never = cap.follows_nodes and need > cap.most_within(usage.limit(cap))
        if cap in waits_for and (cap.guarantees or never):
            waits_for[cap] = min(waits_for[cap], ANY_ROOM)
        if cap.guarantees and (cap in waits_for or need > usage.own_guarantees(cap)):
            least = hold.waits_for.get(cap, need)
            waits_for |= dict.fromkeys(cap.guarantees, ANY_ROOM) | {cap.guarantees[-1]: least}
        # A pod that the nodes cannot take as they are, as when cordoned, must not stop its queue.
        if cap in hold.blocks and not never:
            blocks[cap] = hold.blocks[cap] - usage.own_guarantees(cap)
        blocks |= {each: max(need, whole[cap]) for each in cap.guarantees if each.strict}
    # A pod that its own share holds could not use the room of any other cap.
    own_share = {cap: whole[cap] for cap in needs if cap.not_preemptible}
    waits_for = {c: n for c, n in own_share.items() if n > usage.available(c)} | waits_for
    if own := [cap for cap in waits_for if cap.not_preemptible]:
        blocks, own_share = {cap: blocks[cap] for cap in own if cap in blocks}, {}
    return dataclasses.replace(
        hold, waits_for=waits_for, blocks=blocks, guaranteed=guaranteed, own_share=own_share
    )
