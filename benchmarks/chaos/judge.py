"""Reading the outside log, and holding what the engine said against it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.chaos.effects import LOG
from benchmarks.chaos.plans import Nodes, members

BREACHES = ("once effect twice", "verified node lost", "verified node run again", "false verified", "stuck")


class Line(NamedTuple):
    node: str
    what: str
    pid: int
    where: str
    at: float


@dataclass
class Claims:
    """What the engine said of a run."""

    status: str
    verified: dict[str, float]
    """When, by its last history."""
    seen: set[tuple[str, float]]
    """The same, by every reading of its history while the faults went on."""
    outputs: dict[str, object]


def read(workspace: Path) -> list[Line]:
    rows = (workspace / LOG).read_text().split("\n")[:-1] if (workspace / LOG).exists() else []
    return [Line(node, what, int(pid), where, float(at)) for node, what, _, pid, where, at in map(str.split, rows)]


def unfinished(log: Iterable[Line]) -> list[Line]:
    """The last line of each action that has begun and not ended."""
    return [line for line in {(line.node, line.pid): line for line in log}.values() if line.what != "ended"]


def repeats(log: Iterable[Line]) -> Counter[str]:
    """By node, how often an effect came again."""
    effects = Counter((line.node, line.what) for line in log if line.what in ("good", "bad"))
    return Counter(node for (node, _), times in effects.items() for _ in range(times - 1))


def breaches(nodes: Nodes, log: list[Line], claims: Claims) -> list[tuple[str, str]]:
    """Each is one of BREACHES, and the node."""
    times, again, found = defaultdict(list), repeats(log), []
    for line in log:
        times[line.node, line.what].append(line.at)

    def done_by(id: str, moment: float) -> bool:
        return any(at <= moment for at in times[id, "good"])

    for group, node in nodes.items():
        needs = [each for need in node["needs"] for each in members(nodes, need)]
        for id in members(nodes, group):
            at, began = claims.verified.get(id), times[id, "began"]
            if again[id] and node.get("effect") != "idempotent":
                found.append(("once effect twice", id))
            if at and max(began, default=0) > at:
                found.append(("verified node run again", id))
            unearned = not done_by(id, at) if at else claims.status == "verified"
            early = began and not all(done_by(need, min(began)) for need in needs)
            if unearned or early or claims.outputs.get(id) not in (id, None):
                found.append(("false verified", id))
    found += [("verified node lost", id) for id, at in sorted(claims.seen) if claims.verified.get(id) != at]
    return found + [("stuck", claims.status)] * (claims.status != "verified")
