"""Which attempts run in the sandbox, and which paths their commands may not touch."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from replan.planner.plan import checks
from replan.planner.plan.expressions import OPEN, as_text
from replan.planner.plan.model import Node, Plan
from replan.planner.plan.tools import McpServer
from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, Guard, split_id
from replan.planner.scrutiny.exposure import hands_over
from replan.planner.scrutiny.pinning import is_pinned, looked_for
from replan.planner.scrutiny.scripts import commands_of, mentioned, named_files, pattern

_EXPECTED = re.compile(r"(?i)expect|golden|want|reference|baseline|answer")
_Kind = Literal["authored", "always", "code", "compared", "claimed"]
_Term = tuple[_Kind, tuple[str, ...]]


def is_guarded(board: Board, id: str) -> bool:
    state, node = board.state, board.state.nodes[id]
    if node.bare or node.step in ("expand", "gather"):
        return False
    spec = board.current(id)
    if how := spec.generate:  # An answer that only expressions look at runs nowhere.
        inert = (checks.ExprCheck, checks.SchemaCheck, checks.HttpCheck)
        return bool(how.writes or spec.score) or not all(isinstance(c, inert) for c in (*spec.post, *spec.sealed))
    if spec.ask:
        asked = spec.ask.sandbox
        return node.step != "act" and (state.rules > 2 and hands_over(spec) if asked is None else asked)
    if id == DONE_WHEN:  # Here it judges a proposer's work and nobody else's.
        return id in state.trials or all(each.proposed for each in state.plan.nodes.values())
    if not (node.trouble or state.trials):
        return spec.proposed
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
    made = guard_for(board, board.spec(id), mended, layer=layer)
    return replace(made, action=board.by_proposer(id) or rehearsal, rehearsal=rehearsal)


def guard_for(board: Board, spec: Node, mended: Node, *, layer: int) -> Guard:
    """For a node that may not be in the run's plan yet. `mended` is the node that it is to mend."""
    plan = board.state.plan
    own = as_text(spec.without({"run"} if spec.proposed else set()).written()) if _is_authors(spec) else ""
    action = as_text(spec.run or "") if own and not spec.proposed else ""
    terms: defaultdict[_Kind, list[tuple[str, ...]]] = defaultdict(list)
    for kind, paths in (*board.tallies.of(plan, _terms), *_own_terms(plan)):
        terms[kind].append(paths)
    authored = bool(terms["authored"])
    scripts, compared = set[str](), set[str]()
    (scripts if authored else compared).update(*terms["code"])
    for operands in terms["compared"]:
        expected = [path for path in operands if _EXPECTED.search(posixpath.basename(path)) and path not in action]
        (scripts if authored else compared).update(expected)
        compared.update(() if expected else operands)
    # A template may stand for many files that are not its node's, so it counts only for the node that is mended.
    claimed = [*terms["claimed"], *_claimed(mended)]
    return Guard(
        action=False,
        rehearsal=False,
        layer=layer,
        settings=plan.sandbox,
        seconds=max(1.0, min(plan.sandbox.timeout, board.time_left)),
        always=sorted({path for paths in terms["always"] for path in paths}),
        protect=None if plan.protect is None else list(plan.protect),
        scripts=sorted(scripts),
        claimed=sorted({written for path, written in claimed if path not in own}),
        if_older=sorted(path for path in compared if path not in action),
        nonempty=sorted(pattern(path) for check in plan.done_when for path in looked_for(check)),
        authored=authored,
        writes=[*plan.writes, *spec.writes, *mended.writes],
        own=own,
    )


def _is_authors(node: Node) -> bool:
    return not (node.proposed and node.replaceable)


def _terms(node: Node) -> Iterator[_Term]:
    """What one node adds to every guard."""
    its_checks = (*node.pre, *node.post, *node.sealed, *node.review, *node.happened)
    yield from _modules(node, *node.fallbacks, node.undo, node.score, *its_checks)
    if node.judges or node.generate or node.fallbacks:  # Judges and generators that are programs run with no sandbox.
        voices = [voice for how in node.searches for voice in how.models]
        for voice in (*voices, *(node.judges.models if node.judges else ())):
            yield "always", tuple(pattern(path) for path, is_code in named_files(voice.command or "", "") if is_code)
    if not _is_authors(node):
        return
    yield "authored", ()
    yield from _judging(its_checks)
    if node.score and node.score.cmd:
        yield from _command(node.score.cmd)
    if is_pinned(node):
        for each in (each for each in (node, *node.fallbacks) if each.run):
            yield from _command(each.run or "", each.cwd or node.cwd or "")
        yield from (("claimed", each) for each in _claimed(node) if OPEN not in each[0])


def _own_terms(plan: Plan) -> Iterator[_Term]:
    """What the plan adds, its nodes aside."""
    its_checks = (*plan.requires, *plan.done_when)
    yield from _modules(*its_checks, *plan.tools.values())
    yield from _judging(its_checks)
    for tool in plan.tools.values():
        yield from _command(tool.mcp) if isinstance(tool, McpServer) and not tool.url else ()


def _claimed(node: Node) -> list[tuple[str, ...]]:
    """Each path whose mere existence would verify the node, and its pattern."""
    wanted = [path for check in node.post for path in looked_for(check)]
    return [(path, pattern(path)) for path in wanted] if wanted and is_pinned(node) else []


def _judging(all_checks: Iterable[checks.BaseCheck]) -> Iterator[_Term]:
    for check in all_checks:
        for command in commands_of(check):
            yield from _command(command)
        if isinstance(check, checks.CallCheck):
            yield "code", tuple(path for path in mentioned(check) if path.endswith(".py"))


def _command(command: str | tuple[str, ...], cwd: str = "") -> Iterator[_Term]:
    """One that says what "done" means, or that runs with no sandbox."""
    if named := list(named_files(command, cwd)):
        yield "code", tuple(path for path, is_code in named if is_code)
        yield "compared", tuple(path for path, is_code in named if not is_code)


def _modules(*callers: object) -> Iterator[_Term]:
    for call in (call for each in callers if (call := getattr(each, "call", None))):
        parts = re.split(r"[./]", str(call).partition(":")[0].removesuffix(".py"))
        for depth in range(1, len(parts) + 1):
            path = "**/" + "/".join(parts[:depth])
            yield "always", (f"{path}.py", f"{path}.*.so", f"{path}.so", f"{path}/__init__.*")
