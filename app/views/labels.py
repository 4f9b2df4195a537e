"""What to call a node that waits for an agent or a person."""

from collections.abc import Mapping

from replan.planner.run.messages import split_id
from replan.views.model import NodeStatus

_OF_ITEMS = {"TODO": "asked", "REVIEW": "in review"}
WAITING = (*_OF_ITEMS.values(), "waiting")


def waiting_labels(nodes: Mapping[str, NodeStatus]) -> dict[str, str]:
    """For the asks that wait for someone, and their groups, whose states speak only of the engine's work."""
    labels = {id: _OF_ITEMS[n.item] for id, n in nodes.items() if n.item in _OF_ITEMS and n.state == "executing"}
    return {split_id(id)[0]: "waiting" for id in labels} | labels
