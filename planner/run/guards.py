"""Which attempts run in the sandbox, and which paths their commands may not touch."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from replan.planner.plan import checks
from replan.planner.plan.expressions import OPEN, as_text
from replan.planner.plan.model import Node, Plan
from replan.planner.plan.tools import FunctionTool, McpServer
from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, Guard, split_id
from replan.planner.scrutiny.pinning import is_pinned, looked_for
from replan.planner.scrutiny.scripts import commands_of, mentioned, named_files, pattern

_EXPECTED = re.compile(r"(?i)expect|golden|want|reference|baseline|answer")


def is_guarded(board: Board, id: str) -> bool:
    state, node = board.state, board.state.nodes[id]
    if node.bare or node.step in ("expand", "gather"):
        return False
    if how := (spec := board.current(id)).generate:  # An answer that only expressions look at runs nowhere.
        inert = (checks.ExprCheck, checks.SchemaCheck, checks.HttpCheck)
        return bool(how.writes or spec.score) or not all(isinstance(c, inert) for c in (*spec.post, *spec.sealed))
    if spec.ask:
        return spec.ask.sandbox and node.step != "act"
    if id == DONE_WHEN:  # Here it judges a proposer's work and nobody else's.
        return id in state.trials or all(each.proposed for each in state.plan.nodes.values())
    return board.spec(id).proposed or board.by_proposer(id) or is_rehearsal(board, id)


def is_rehearsal(board: Board, id: str) -> bool:
    """Whether an author's command is about to run code that a proposer wrote, and nothing has yet judged."""
    trial, spec = board.state.trials.get(id), board.current(id)
    if not trial or not trial.code or not spec.run or spec.proposed or board.state.nodes[id].bare:
        return False
    # With the network a rehearsal could have an effect, and an irreversible node is shown to a person instead.
    return spec.effect == "idempotent" or (spec.effect == "once" and not board.state.plan.sandbox.network)


def guard(board: Board, id: str) -> Guard | None:
    if not is_guarded(board, id):
        return None
    node, trial, rehearsal = board.state.nodes[id], board.trial_of(id), is_rehearsal(board, id)
    mended = trial[1].before.get(split_id(trial[0])[0], Node()) if trial else Node()
    layer = node.layer if node.step == "recheck" else node.number
    made = guard_for(board, board.state.plan, board.spec(id), mended, layer=layer)
    return replace(made, action=board.by_proposer(id) or rehearsal, rehearsal=rehearsal)


def guard_for(board: Board, plan: Plan, spec: Node, mended: Node, *, layer: int) -> Guard:
    """For a node of this plan, which may not be the run's yet. `mended` is the node that it is to mend."""
    own = (
        ""
        if spec.replaceable and spec.proposed
        else as_text(spec.without({"run"} if spec.proposed else set()).written())
    )
    authors = [each for each in plan.nodes.values() if not (each.proposed and each.replaceable)]
    action = as_text(spec.run or "") if own and not spec.proposed else ""
    scripts, compared = set[str](), set[str]()
    for command, cwd in _contract_commands(plan, authors):
        named = list(named_files(command, cwd))
        operands = [path for path, is_code in named if not is_code]
        expected = [path for path in operands if _EXPECTED.search(posixpath.basename(path)) and path not in action]
        (scripts if authors else compared).update(expected, (path for path, is_code in named if is_code))
        compared.update(() if expected else operands)
    scripts.update(
        path
        for check in _all_checks(plan, authors)
        if isinstance(check, checks.CallCheck)
        for path in mentioned(check)
        if path.endswith(".py")
    )
    claimed = {
        path
        for each in filter(is_pinned, authors)
        for check in each.post
        for path in looked_for(check)
        if OPEN not in path or each.post == mended.post  # A template may stand for many files that are not its own.
    }
    return Guard(
        action=False,
        rehearsal=False,
        layer=layer,
        settings=plan.sandbox,
        seconds=max(1.0, min(plan.sandbox.timeout, board.time_left)),
        always=sorted({*_modules(plan), *_voices(plan)}),
        protect=None if plan.protect is None else list(plan.protect),
        scripts=sorted(scripts),
        claimed=sorted(pattern(path) for path in claimed if path not in own),
        if_older=sorted(path for path in compared if path not in action),
        nonempty=sorted(pattern(path) for check in plan.done_when for path in looked_for(check)),
        authored=bool(authors),
        writes=[*plan.writes, *spec.writes, *mended.writes],
        own=own,
    )


def _all_checks(plan: Plan, nodes: list[Node]) -> Iterator[checks.BaseCheck]:
    yield from (*plan.requires, *plan.done_when)
    for node in nodes:
        yield from (*node.pre, *node.post, *node.sealed, *node.review, *node.happened)


def _contract_commands(plan: Plan, authors: list[Node]) -> set[tuple[str | tuple[str, ...], str]]:
    """The commands that say what "done" means, or that run with no sandbox, each with its folder."""
    commands = {(command, "") for check in _all_checks(plan, authors) for command in commands_of(check)}
    commands |= {(tool.mcp, "") for tool in plan.tools.values() if isinstance(tool, McpServer) and not tool.url}
    commands |= {(node.score.cmd, "") for node in authors if node.score and node.score.cmd}
    for node in filter(is_pinned, authors):
        commands |= {(each.run, each.cwd or node.cwd or "") for each in (node, *node.fallbacks) if each.run}
    return commands


def _voices(plan: Plan) -> Iterator[str]:
    """The scripts of judges and generators that are programs. They run with no sandbox."""
    for node in plan.nodes.values():
        if node.judges or node.generate or node.fallbacks:
            voices = [voice for how in node.searches for voice in how.models]
            for voice in (*voices, *(node.judges.models if node.judges else ())):
                yield from (pattern(path) for path, is_code in named_files(voice.command or "", "") if is_code)


def _modules(plan: Plan) -> Iterator[str]:
    nodes = list(plan.nodes.values())
    callers = [*nodes, *(other for node in nodes for other in (*node.fallbacks, node.undo, node.score))]
    callers_too = [*_all_checks(plan, nodes), *(t for t in plan.tools.values() if isinstance(t, FunctionTool))]
    for name in {str(call) for each in (*callers, *callers_too) if (call := getattr(each, "call", None))}:
        parts = re.split(r"[./]", name.partition(":")[0].removesuffix(".py"))
        for depth in range(1, len(parts) + 1):
            path = "**/" + "/".join(parts[:depth])
            yield from (f"{path}.py", f"{path}.*.so", f"{path}.so", f"{path}/__init__.*")
