"""Seeded plans: chains, fan-outs and for_each, one after another or side by side."""

import random
from typing import Any

from benchmarks.chaos.effects import LOG, command

Nodes = dict[str, dict[str, Any]]
_SECONDS = (0, 0, 0, 0.05, 0.3, 0.6, 1.5)
"""Quick nodes travel together in lanes."""


def shape(draw: random.Random, parts: int, *, for_each: bool = True) -> Nodes:
    """Each node's `needs`, `seconds` and, for some, `for_each`."""
    nodes: Nodes = {}
    ends: list[list[str]] = [[]]

    def add(needs: list[str], seconds: float, **more: Any) -> str:
        nodes[id := f"n{len(nodes)}"] = {"needs": needs, "seconds": seconds, **more}
        return id

    for _ in range(parts):
        needs, size = draw.choice(ends[-2:]), draw.randint(2, 5)
        kind = draw.choice(["chain", "quick chain", "fan-out", *["for_each"] * for_each])
        if kind == "fan-out":
            needs = [add(needs, draw.choice(_SECONDS)) for _ in range(size)]
        elif kind == "for_each":
            needs = [add(needs, draw.choice(_SECONDS), for_each=list(range(size)))]
        else:
            for _ in range(size):
                needs = [add(needs, draw.choice(_SECONDS) if kind == "chain" else 0)]
        ends.append(needs)
    return nodes


def _call(effect: str, seconds: float) -> dict[str, Any]:
    return {"call": "effects:act", "with": {"effect": effect, "seconds": seconds}}


def mixed(draw: random.Random, parts: int) -> Nodes:
    def action(effect: str, seconds: float) -> dict[str, Any]:
        return draw.choice([{"run": command(effect, seconds)}, _call(effect, seconds)])

    nodes = shape(draw, parts)
    for id, node in nodes.items():
        seconds, name = node.pop("seconds"), id + "[${{ item }}]" * ("for_each" in node)
        (fate,) = draw.choices(["unchecked", "checked", "spare", "mended", "hopeless"], [30, 35, 15, 18, 2])
        node |= {"goal": fate} | action("bad" if fate in ("mended", "hopeless") else "good", seconds)
        if fate != "unchecked":
            node["post"] = [{"file": LOG, "contains": f"{name} good "}]
        if fate in ("spare", "mended"):  # A spare fallback repeats the effect if a death is taken for a failure.
            node["fallbacks"] = [action("good", seconds)]
        happened = [{"cmd": f'grep -Eqs " (good|bad) $REPLAN_IDEMPOTENCY_KEY " {LOG}'}]
        node |= draw.choice([{}, {"happened": happened}, {"effect": "idempotent"}])
    return nodes


def functions(nodes: Nodes) -> Nodes:
    """A shape as every engine can run it: plain functions, of which the engine is told nothing."""
    return {id: {"needs": node["needs"], **_call("good", node["seconds"])} for id, node in nodes.items()}


def members(nodes: Nodes, id: str) -> list[str]:
    """The ids under which a node acts."""
    return [f"{id}[{item}]" for item in nodes[id]["for_each"]] if "for_each" in nodes[id] else [id]
