"""The states of an `ask`, as people and agents are told them."""

from collections.abc import Mapping
from typing import Any, Literal

from replan.planner.run.messages import ItemState

Told = Literal[ItemState, "RECOVERING"]


def told_state(data: Mapping[str, Any]) -> Told:
    """Of an `item` entry. An ask that has left the agents is DONE only if nothing can open it again."""
    state: Told = data["state"]
    return "RECOVERING" if state == "DONE" and not data.get("final") else state
