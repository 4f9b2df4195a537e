"""What a fork takes over from the run that it comes from, and what it must not repeat unasked."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import networkx as nx

from replan.planner.plan.model import Node, Plan
from replan.planner.plan.references import sites
from replan.planner.plan.tools import Tools
from replan.planner.recovery.quarantine import signature
from replan.planner.run.messages import child_id, split_id
from replan.planner.walks import breadth_first

Cause = Literal[
    "from",
    "downstream",
    "new",
    "unverified",
    "accepted",
    "undone",
    "definition",
    "input",
    "secret",
    "file",
    "edited",
    "ancestor",
    "items",
]

_INCIDENTAL = {"goal", "approve", "retries", "alternatives"}
"""Keys that have no bearing on what a verified node did."""


@dataclass(frozen=True)
class Past:
    """What the old run knows of a node, or of a child of `for_each`."""

    definition: Node
    """As it was when it last started. A bridge may have changed it since."""
    verified: bool = False
    accepted: bool = False
    """A person counted it as done, and no check did."""
    undone: bool = False
    """Its `undo` has run, whether or not that succeeded."""
    began: float = 0.0
    ended: float = 0.0
    digests: Mapping[str, str] = field(default_factory=dict)
    """What its checks found, or its search wrote, at each path."""
    secrets: frozenset[str] = frozenset()
    """The secrets that its output holds."""
    items: int | None = None
    started: bool = False
    """Its action began, in any attempt."""
    in_doubt: bool = False
    """Its last action began, and no verdict on it is in the history."""
    proposed: bool = False
    """A proposer wrote the action that ran last."""


@dataclass(frozen=True)
class Edit:
    """A file that a node names, and that is not as the node found it."""

    path: str
    text: str
    written: float | None = None
    """When it became what it is now, if the run may have done that."""


@dataclass(frozen=True)
class Why:
    cause: Cause
    text: str


@dataclass(frozen=True)
class Decision:
    reused: list[str]
    """Nodes, and children of `for_each`."""
    lists: list[str]
    """The `for_each` nodes whose list of items is reused, whatever becomes of each item."""
    rerun: dict[str, Why]
    """Every other node, and the other children of `lists`."""
    for_files: set[str]
    """Those of `rerun` that would be reused if no file had changed."""


def decide(
    plan: Plan,
    start: str,
    pasts: Mapping[str, Past],
    inputs: Mapping[str, Any],
    files: Mapping[str, str | None],
    tools: Tools | None = None,
    edits: Mapping[str, Sequence[Edit]] | None = None,
) -> Decision:
    """The most that `plan` can reuse. `inputs` and `tools` are the old run's; `files` is what each path now holds."""
    graph = _graph(plan, pasts)
    first = _listing(start) if _listing(start) in graph else start
    out = {id: Why("downstream", f"it is downstream of {start}") for id in nx.descendants(graph, first)}
    out[first] = Why("from", "the fork starts from it")

    changed = differing(inputs, plan.inputs)
    altered: dict[str, tuple[Node, Why | None]] = {}  # The children of a `for_each` mostly share one definition.
    for step in [step for step in graph if step not in out]:
        id = step.removesuffix("[]")
        if not (past := pasts.get(id)):
            out[step] = Why("new", "the old run has no such node")
            continue
        name = split_id(id)[0]
        tool = (plan.nodes[name].tool or "").partition(".")[0]
        if tool and plan.tools[tool] != (tools or {}).get(tool):
            out[step] = Why("definition", f"its tool {tool} changed")
            continue
        if name not in altered or altered[name][0] is not past.definition:
            altered[name] = past.definition, _altered(past.definition, plan.nodes[name], changed)
        if why := (_unproven(past) if step == id else None) or altered[name][1] or _unlisted(past, plan):
            out[step] = why
    anyway = _below(graph, out)
    _spread(graph, out, pasts, files, edits or {})

    lists = {id: children(id, pasts) for id in plan.nodes if _listing(id) in graph and _listing(id) not in out}
    reused, rerun = [], {}
    for id in plan.nodes:
        for each in (id, *lists.get(id, ())):
            if why := out.get(_listing(each)) or out.get(each):
                rerun[each] = why
            else:
                reused.append(each)
    return Decision(reused, list(lists), rerun, rerun.keys() - anyway)


def _listing(group: str) -> str:
    """The step of a `for_each` that lists its items. The node's own id stands for the step that gathers them."""
    return f"{group}[]"


def children(id: str, pasts: Mapping[str, Past]) -> list[str]:
    return [child_id(id, index) for index in range(pasts[id].items or 0)] if id in pasts else []


def _graph(plan: Plan, pasts: Mapping[str, Past]) -> "nx.DiGraph[str]":
    """Every step that has a receipt of its own, with an edge to those that build on it."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(plan.nodes)
    for id, node in plan.nodes.items():
        first = _listing(id) if id in pasts and pasts[id].items is not None else id
        graph.add_edges_from((need, first) for need in node.needs)
        if first != id:
            graph.add_edge(first, id)
            graph.add_edges_from(edge for child in children(id, pasts) for edge in ((first, child), (child, id)))
    return graph


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    """The keys whose values differ as JSON. Python holds 1, 1.0 and true to be equal, and a command does not."""
    shared = old.keys() & new.keys()
    same = {key for key in shared if json.dumps(old[key], sort_keys=True) == json.dumps(new[key], sort_keys=True)}
    return {*old, *new} - same


def _unproven(past: Past) -> Why | None:
    if past.undone:
        return Why("undone", "its `undo` has run")
    if past.accepted:
        return Why("accepted", "a person accepted it, and its checks did not")
    return None if past.verified else Why("unverified", "it was not verified")


def _altered(old: Node, new: Node, changed_inputs: set[str]) -> Why | None:
    if old is not new and (keys := differing(_essence(old), _essence(new))):
        return Why("definition", f"its definition changed: {', '.join(sorted(keys))}")
    read: set[str] = set()
    for site in sites(new.without(_INCIDENTAL)) if changed_inputs else ():
        for path in (path for found in site.expressions() for path in found.paths if path[0] == "inputs"):
            read |= {str(path[1])} if path[1:] else changed_inputs
    names = sorted(read & changed_inputs)
    return Why("input", f"an input that it reads changed: {', '.join(names)}") if names else None


def _essence(node: Node) -> dict[str, Any]:
    written = node.model_dump(mode="json", exclude_defaults=True, exclude=_INCIDENTAL)
    prompted_by_goal = any(not how.prompt for how in node.searches)
    return written | {"needs": sorted(set(node.needs))} | ({"goal": node.goal} if prompted_by_goal else {})


def _unlisted(past: Past, plan: Plan) -> Why | None:
    names = sorted(past.secrets.difference(plan.secrets))
    return Why("secret", f"its output holds {names[0]}, which `secrets` no longer lists") if names else None


def _spread(
    graph: "nx.DiGraph[str]",
    out: dict[str, Why],
    pasts: Mapping[str, Past],
    files: Mapping[str, str | None],
    edits: Mapping[str, Sequence[Edit]],
) -> None:
    """Add to `out` whatever builds on it, and whatever checked or named a file that has changed.

    A checked file is excused for as long as a later step that is itself reused saw it as it is now. An edit is
    excused only if that step made it.
    """
    current: defaultdict[str, list[str]] = defaultdict(list)
    outdated: defaultdict[str, list[str]] = defaultdict(list)
    for id in sorted((id for id in graph if id in pasts), key=lambda id: pasts[id].ended):
        for path, digest in pasts[id].digests.items():
            (current if files.get(path) == digest else outdated)[path].append(id)
    queue = deque(out)

    def drop(id: str, why: Why) -> None:
        if id not in out:
            out[id] = why
            queue.append(id)

    def review(path: str) -> None:
        witnesses, doubtful = current[path], outdated[path]
        while witnesses and witnesses[-1] in out:
            witnesses.pop()
        while doubtful and (not witnesses or pasts[doubtful[-1]].ended >= pasts[witnesses[-1]].ended):
            drop(doubtful.pop(), Why("file", f"{path} {'is gone' if files.get(path) is None else 'has changed'}"))

    for path in list(outdated):
        review(path)
    excused: defaultdict[str, list[tuple[str, Why]]] = defaultdict(list)
    for id, edit in ((id, edit) for id, each in edits.items() if id in graph for edit in each):
        writers = (it for it in current[edit.path] if pasts[it].began <= (edit.written or -1) <= pasts[it].ended)
        if writer := next(writers, None):
            excused[writer].append((id, Why("edited", edit.text)))
        else:
            drop(id, Why("edited", edit.text))
    while queue:
        id = queue.popleft()
        for reader, why in excused[id]:
            drop(reader, why)
        for path in pasts[id].digests if id in pasts else ():
            review(path)
        for after in graph[id]:
            if id.startswith(f"{after}["):
                drop(after, Why("items", "some of its items run again"))
            else:
                drop(after, Why("ancestor", f"it needs {id.removesuffix('[]')}, which is not reused"))


def guards(
    plan: Plan,
    decision: Decision,
    pasts: Mapping[str, Past],
    *,
    parent_ended: bool,
    bridged: Iterable[str] = (),
    unstoppable: bool = False,
    elsewhere: Mapping[str, str] | None = None,
    repeat: bool = False,
) -> dict[str, str]:
    """The nodes that must wait for a person's approval in the fork, and why.

    `bridged` were touched by a proposer, and `elsewhere` names another fork that has taken a node over. The old run
    is `unstoppable` if it may go on with no command. With `repeat`, a `once` node that is not in doubt is not held.
    """
    again: defaultdict[str, list[Past]] = defaultdict(list)
    reused = set(decision.reused)
    for id, past in pasts.items():
        if id not in reused:
            again[split_id(id)[0]].append(past)
    gone = (past for id in again.keys() - plan.nodes.keys() for past in again[id])
    renamed = {signature(past.definition) for past in gone if past.started and past.definition.effect == "irreversible"}
    # A proposer's files stay in the workspace, whether or not its nodes are reused.
    touched = {*bridged, *(split_id(id)[0] for id, past in pasts.items() if past.proposed)}
    after_proposal = _below(_graph(plan, {}), touched & plan.nodes.keys()) if touched else set()
    for_files = {split_id(id)[0] for id in decision.for_files if pasts[id].started}

    def reasons(id: str, node: Node) -> Iterator[str]:
        earlier = again[id]
        if node.effect == "irreversible" or any(past.definition.effect == "irreversible" for past in earlier):
            if any(past.started for past in earlier) or (renamed and signature(node) in renamed):
                yield "it is irreversible, and the old run had started it"
            if earlier and not parent_ended:
                yield "it is irreversible, and the old run may yet run it too"
            if any(past.definition.approve for past in earlier):
                yield "it is irreversible, and needed approval in the old run"
            if id in after_proposal:
                yield "it is irreversible, and builds on a proposer's work"
        if node.effect != "idempotent" and any(past.in_doubt for past in earlier):
            yield "it may have had its effect in the old run"
        if not _has_effect(node) or (repeat and node.effect == "once"):
            return
        if id in for_files:
            yield "it has had its effect in the old run, and runs again only because a file changed"
        if unstoppable and not all(past.verified for past in earlier):
            yield "the old run may yet run it too"
        asked_for = node.effect == "once" and decision.rerun[id].cause in ("from", "downstream")
        if (other := (elsewhere or {}).get(id)) and not asked_for:
            yield f"another fork, {other}, has taken it over"

    found = ((id, next(reasons(id, node), None)) for id, node in plan.nodes.items() if id not in reused)
    return {id: why for id, why in found if why}


def retried(plan: Plan, decision: Decision, pasts: Mapping[str, Past], inputs: Mapping[str, Any]) -> list[str]:
    """The nodes whose action began and was not verified, and that will ask for the very same thing again.

    They keep their idempotency keys, as in any retry: that may be all that makes them safe to repeat.
    """
    changed, reused = differing(inputs, plan.inputs), set(decision.reused)

    def is_same(id: str, past: Past) -> bool:
        name, index = split_id(id)
        node = plan.nodes.get(name)
        if not node or (index is not None and name not in decision.lists):
            return False
        return reused.issuperset(node.needs) and not _altered(past.definition, node, changed)

    unsettled = ((id, past) for id, past in pasts.items() if past.started and not (past.verified or past.undone))
    return [id for id, past in unsettled if is_same(id, past)]


def _has_effect(node: Node) -> bool:
    """Whether to run it twice would do something twice. To ask, or to draw candidates, does nothing."""
    acts = any(each.run or each.call or each.http or each.tool for each in (node, *node.fallbacks))
    return acts and node.effect != "idempotent"


def taken_over(old: Mapping[str, Past], fork: Mapping[str, Past], *, fork_ended: bool) -> list[str]:
    """The nodes with an effect that the old run has not verified, and that its fork has started or may yet start."""
    acting = (id for id, past in fork.items() if _has_effect(past.definition) and (past.started or not fork_ended))
    return [id for id in acting if not (id in old and old[id].verified)]


def contested(old: Mapping[str, Past], fork: Mapping[str, Past], *, fork_ended: bool) -> list[str]:
    """The nodes whose effect would happen twice if the old run went on. The fork may have given one another id."""
    taken = {split_id(id)[0] for id in taken_over(old, fork, fork_ended=fork_ended)}
    left = [id for id, past in old.items() if _has_effect(past.definition) and not (past.verified or past.accepted)]
    renamed = bool(taken - old.keys())
    return [id for id in left if split_id(id)[0] in taken or (renamed and split_id(id)[0] not in fork)]


def _below(graph: "nx.DiGraph[str]", ids: Iterable[str]) -> set[str]:
    """These steps, and all that build on them."""
    sources = set(ids)
    return sources.union(breadth_first(sources, graph.successors))


class Definitions:
    """A plan's nodes, folded over its bridges twice: as they ran, and without anything that a proposer wrote."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.actual = dict(nodes)
        self._trusted = dict(nodes)
        self.from_a_goal = not nodes
        self.proposed: dict[str, None] = {}
        """The ids that a proposer's bridge added, changed or dropped."""

    def apply(self, origin: str, nodes: Mapping[str, Node], drop: Iterable[str]) -> None:
        trusted = origin in ("author", "person")
        for id, node in nodes.items():
            before = self.actual.get(id)
            self.actual[id] = node
            if not trusted:
                self.proposed[id] = None
            elif before is None or id not in self.proposed:
                self._trusted[id] = node
            elif id in self._trusted:
                # A bridge's entry holds the whole node, so the keys that a proposer set stand in it too.
                same = {key for key, value in node.given().items() if value == getattr(before, key)}
                self._trusted[id] = self._trusted[id].patched(node.without(same))
        for id in drop:
            self.actual.pop(id, None)
            if trusted:
                self._trusted.pop(id, None)
            else:
                self.proposed[id] = None

    def trusted(self) -> dict[str, Node]:
        if self.from_a_goal:
            return self.actual  # There is no other plan, and each of its nodes is marked to stay in the sandbox.
        left_out = self.proposed.keys() - self._trusted.keys()
        return {
            id: node.model_copy(update={"needs": tuple(need for need in node.needs if need not in left_out)})
            if left_out.intersection(node.needs)
            else node
            for id, node in self._trusted.items()
        }
