"""What a proposer may not do. Each refusal is a PlanError, whose problems go back to the proposer as facts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replan.planner.errors import Place, PlanError, Problem, nearest
from replan.planner.plan import checks
from replan.planner.plan.actions import Action
from replan.planner.plan.load import build
from replan.planner.plan.model import Bridge, Node
from replan.planner.plan.references import sites
from replan.planner.plan.validate import ancestors, plan_problems
from replan.planner.plan.values import Model
from replan.planner.recovery import bridges
from replan.planner.recovery.quarantine import gist, signature
from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, split_id
from replan.planner.scrutiny.pinning import is_pinned

MOST_NODES = 100
"""In one reply."""

# Not `env`: a node's checks run in its environment, and a PATH of the proposer's choosing would pass any of them.
_ACTION_KEYS = {"run", "tool", "with_", "output", "exit", "cwd", "timeout"}
_NODE_KEYS = _ACTION_KEYS | {"goal", "needs", "pre", "post", "env", "effect"}
_OUTSIDE_THE_SANDBOX = (checks.CallCheck, checks.HttpCheck)


class _Repair(Model):
    action: Action


def read_bridge(reply: dict[str, Any]) -> Bridge:
    if isinstance(nodes := reply.get("nodes"), dict) and len(nodes) > MOST_NODES:
        raise PlanError([Problem(("nodes",), f"a reply may have at most {MOST_NODES} nodes")])
    return build(Bridge, reply)


def admit_repair(board: Board, id: str, reply: dict[str, Any]) -> Action:
    action, plan, place = build(_Repair, reply).action, board.state.plan, ("action",)
    _raise_any([*_unknown_keys(action, _ACTION_KEYS, place), *[Problem(place, "give `run`")] * (not action.kinds)])
    group = split_id(id)[0]
    node = plan.nodes[group].doing(action)
    invalid = plan_problems(plan.model_copy(update={"nodes": plan.nodes | {group: node}}), [group])
    _raise_any([replace(problem, place=(*place, *problem.place[2:])) for problem in invalid])
    _raise_any(list(_action_problems(board, node, action, place)))
    return action


def admit_bridge(board: Board, failed: str, bridge: Bridge) -> bridges.Change:
    """The change that a proposer's bridge, or first plan, makes once it is wired in safely."""
    old, mended = board.state.plan.nodes, split_id(failed)[0]
    if mended != failed and mended in bridge.drop:
        raise PlanError([Problem(("drop",), f"the items of '{mended}' have begun, so it must stay")])
    patches = {id: _really_changed(old.get(id), patch) for id, patch in bridge.nodes.items()}
    _raise_any(list(_overreach(old, mended, bridge, patches)))
    marked = {id: _marked(id not in old, patch) for id, patch in patches.items()}
    wired, until = _wire(board, failed, marked, set(bridge.drop))
    change = bridges.admit(board, failed, Bridge(nodes=wired, drop=bridge.drop))
    acting = {id: node for id, node in change.nodes.items() if id in marked and marked[id].proposed}
    _raise_any([p for id, n in acting.items() for p in _action_problems(board, n, patches[id], ("nodes", id))])

    work = _work_ahead(board, mended, change)
    if mended not in (*acting, *change.drop) and (not work or any(set(work) <= set(t) for t in board.state.tried)):
        why = "that has been tried, and the step failed again" if work else "it adds no new step"
        raise PlanError([Problem(("nodes",), f"{why}; the failed action is quarantined unless new work comes first")])
    return replace(change, until=until if old else [], work=work)


def _raise_any(problems: list[Problem]) -> None:
    if problems:
        raise PlanError(problems)


def _unknown_keys(patch: Action, allowed: set[str], place: Place) -> Iterator[Problem]:
    for key in sorted(patch.model_fields_set - allowed):
        yield Problem((*place, key.rstrip("_")), f"a proposer may not set `{key.rstrip('_')}` here")


def _really_changed(old: Node | None, patch: Node) -> Node:
    """A proposer that repeats what is there changes nothing, and an author's goal is not its to word."""
    if old is None:
        return patch
    same = {key for key, value in patch.given().items() if value == getattr(old, key) and key != "needs"}
    if patch.kinds and not set(patch.kinds) <= same:
        same -= _ACTION_KEYS
    return patch.without(same | (set() if old.replaceable else {"goal"}))


def _overreach(old: dict[str, Node], failed: str, bridge: Bridge, patches: dict[str, Node]) -> Iterator[Problem]:
    for index, id in enumerate(bridge.drop):
        if id in old and not old[id].replaceable:
            yield Problem(("drop", index), f"'{id}' is the author's, and must stay")
    for id, patch in patches.items():
        place, node = ("nodes", id), old.get(id)
        free = node is None or node.replaceable
        allowed = _NODE_KEYS if free else _ACTION_KEYS | {"needs"}
        if node and not (node.proposed and node.replaceable and not node.undo):
            allowed = allowed - {"env", "cwd"}  # The author's fallbacks and undo would inherit them, unsandboxed.
        yield from _unknown_keys(patch, allowed, place)
        if any(isinstance(check, _OUTSIDE_THE_SANDBOX) for check in (*patch.pre, *patch.post)):
            yield Problem(place, "a proposed check may not be `call` or `http`")
        if node is None:
            continue
        if patch.model_fields_set & _ACTION_KEYS and is_pinned(node):
            yield Problem(place, f"'{id}' is pinned: its action must stay, and work can only be put ahead of it")
        if node.effect == "irreversible" and "effect" in patch.model_fields_set:
            yield Problem((*place, "effect"), f"'{id}' stays irreversible")
        lost = set(node.needs) - {*patch.needs, *bridge.drop} if "needs" in patch.model_fields_set else set()
        if lost and id != failed and not free:
            yield Problem((*place, "needs"), f"needs may only be added; keep {', '.join(sorted(lost))}")


def _marked(new: bool, patch: Node) -> Node:
    proposed = new or bool(patch.model_fields_set - {"needs", "goal"})
    return patch.model_copy(update=({"proposed": True} if proposed else {}) | ({"replaceable": True} if new else {}))


def _wire(board: Board, failed: str, patches: dict[str, Node], drop: set[str]) -> tuple[dict[str, Node], list[str]]:
    """Keep every old need, and put new work ahead of the failed node, so that nothing builds on it before its trial.

    Gives the patches with their whole `needs`, and the nodes whose verification ends the trial.
    """
    import networkx as nx

    old = board.state.plan.nodes
    broken = [id for id in (failed, *board.graph.below(failed)) if id in old]
    needs = {id: [*(old[id].needs if id in old else ()), *patches.get(id, Node()).needs] for id in (*broken, *patches)}
    graph: nx.DiGraph[str] = nx.DiGraph((need, id) for id in needs for need in needs[id])
    downstream = {after for layer in nx.bfs_layers(graph, [id for id in broken if id in graph]) for after in layer}
    ahead = [id for id in patches if id not in old and id not in downstream]

    def kept(ids: list[str], seen: set[str]) -> Iterator[str]:
        """In place of a dropped node: what it needed, and the work that replaces the failed one."""
        for id in (id for id in ids if id not in seen):
            seen.add(id)
            if id not in drop or id not in old:
                yield id
            else:
                yield from kept([*old[id].needs, *(ahead if id == failed else ())], seen)

    wired = dict(patches)
    for id in needs:
        whole = tuple(kept(needs[id] + (ahead if id == split_id(failed)[0] else []), set()))
        if id not in drop and (id in patches or whole != old[id].needs):
            patch = patches.get(id, Node())
            wired[id] = patch.model_copy(update={"needs": whole}) if whole else patch
    return wired, ahead if failed in drop else [failed]


def _done_by(board: Board, action: Action, key: str) -> str | None:
    """A verified node that has this action. Only those that look alike are worth a signature."""
    if (alike := gist(action))[0] not in board.tallies.of(board.state.plan, gist):
        return None
    done = ((id, spec) for id, spec in board.state.plan.nodes.items() if id not in board.graph)
    return next((id for id, spec in done if gist(spec) == alike and signature(spec) == key), None)


def _action_problems(board: Board, node: Node, patch: Action, place: Place) -> Iterator[Problem]:
    state, key = board.state, signature(node)
    if key in state.quarantine:
        yield Problem(place, "this action is quarantined, since it has already failed; propose a different one")
    elif done := _done_by(board, node, key):
        yield Problem(place, f"this is the action of '{done}', which is done and is not run again")
    if node.tool is not None and node.tool not in state.tools:
        yield Problem((*place, "tool"), f"there is no tool '{node.tool}'{nearest(node.tool, state.tools)}")
    if node.tool is not None and any(each.env or each.cwd for each in (patch, *[node] * node.replaceable)):
        yield Problem(place, "a tool runs outside the sandbox, so a proposer may not set its `env` or `cwd`")
    for site in sites(patch, place):
        if any(path[0] == "secrets" for found in site.expressions() for path in found.paths):
            yield Problem(site.place, "a proposer may not read secrets")


def _work_ahead(board: Board, failed: str, change: bridges.Change) -> list[str]:
    """The signatures of the nodes that come before the failed one now, and did not."""

    old, new = board.state.plan.nodes, change.plan.nodes
    if failed == DONE_WHEN or failed not in new:
        ahead = {id for id in change.nodes if id not in old}
    else:
        # Finished work is searched only if the bridge names some, and nothing behind a need that it had is new.
        had = set(old[failed].needs)
        ahead = set(ancestors(new, failed, had.__contains__))
        ahead -= set(ancestors(old, failed)) if any(id in old for id in ahead) else set()
    return sorted({signature(new[id]) for id in ahead})
