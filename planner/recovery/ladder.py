"""The recovery ladder. A failure is handled at the lowest level that can handle it:

retry -> (does `requires` still hold?) -> local repair -> a bridge -> a person
"""

from typing import Any

from replan.planner.errors import PlanError
from replan.planner.evidence import Fact
from replan.planner.people import approvals
from replan.planner.people.escalations import escalate, fail
from replan.planner.plan.actions import Action
from replan.planner.plan.model import Bridge
from replan.planner.recovery import bridges, items, rules, trials, turns
from replan.planner.recovery.quarantine import quarantine
from replan.planner.run.board import Board
from replan.planner.run.guards import is_rehearsal
from replan.planner.run.messages import REQUIRES, Outcome, Sleep, split_id
from replan.planner.run.state import Origin, Reason, Trouble
from replan.planner.sampling import asking
from replan.planner.sampling.requests import as_feedback
from replan.planner.scrutiny.pinning import looks_at_content

MOST_DEATHS = 10
"""An action that dies this often in a row, say for lack of memory, has failed."""
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 60.0


def on_trouble(board: Board, id: str, outcome: Outcome) -> None:
    """Take up an attempt that did not verify its node."""
    node, spec = board.state.nodes[id], board.current(id)
    trouble = node.trouble = node.trouble or Trouble()
    if outcome.result == "rehearsed" or (outcome.result == "unboxed" and is_rehearsal(board, id)):
        node.bare = True
        _again(board, id)
        return
    if outcome.result == "unboxed":
        escalate(board, id, "approval", [*outcome.facts, *approvals.proposal(board, id)]).unboxed = True
        return
    unmet = outcome.result == "unmet"
    if trouble.action and trouble.origin == "proposer":
        trouble.feedback = as_feedback(spec, outcome.facts)
    else:
        trouble.facts, trouble.unmet = outcome.facts, unmet
    if outcome.result == "unknown" and not _its_own_fault(board, id):
        node.step = "recheck" if outcome.began else node.step
        if node.step == "act":  # No worker could take it, though it may be shown as under way.
            board.hold(id)
            _again(board, id)
        escalate(board, id, "review", outcome.facts)
        return
    if outcome.result == "in_doubt":
        escalate(board, id, "in_doubt", outcome.facts)
        return
    if node.step in ("recheck", "deliver"):
        node.step, trouble.search = "act", None
    trouble.deaths = trouble.deaths + 1 if outcome.result == "died" else 0
    if 0 < trouble.deaths < MOST_DEATHS:
        _again(board, id)
    elif spec.effect == "irreversible" and not unmet:
        quarantine(board, id)
        fail(board, id)
        if not trials.lose(board, id, outcome.facts, irreversible=True):
            escalate(board, id, "irreversible", outcome.facts)
    elif node.stale:
        bridges.start_afresh(board, id)
    elif trouble.retries < spec.retries:
        _retry(board, id, trouble)
    else:
        if not unmet:
            quarantine(board, id)
        if _fallbacks_are_untried(board, id, trouble):
            repair(board, id)
        elif not trials.lose(board, id, outcome.facts):
            ask_requires(board, id)


def on_lost(board: Board, id: str, facts: list[Fact]) -> None:
    """A search or an `ask` has come to nothing, which is a failure like any action's."""
    node = board.state.nodes[id]
    node.held = False
    on_trouble(board, id, Outcome("failed", board.now, board.now, facts))
    if id in board.state.nodes and not node.held:
        board.release(id)


def on_verified(board: Board, id: str, outcome: Outcome | None, **told: Any) -> None:
    """`outcome` is None when it is not an attempt that has the last word, but a person or the judges."""
    if turns.withhold(board, id, outcome, told):
        return
    node = board.state.nodes[id]
    number, mended = board.state.misled.pop(id, (0, ""))
    if outcome and mended and number >= node.layer and not outcome.skipped:
        _distrust(board, id, mended, told["attempt"])
        return
    board.move(id, "verified", outcome.ended if outcome else None, **told)
    trials.on_verified(board, id, outcome)
    node.trouble, node.delivery, node.skipped = None, None, bool(outcome and outcome.skipped)


def take_turns(board: Board) -> bool:
    """Give a verdict that need wait no longer, or begin or end a trial's turn. False if nothing is due."""
    if released := turns.next_released(board):
        id, withheld = released
        on_verified(board, id, withheld.outcome, **withheld.told)
    return bool(released) or turns.advance(board)


def _distrust(board: Board, id: str, mended: str, number: int) -> None:
    """It passed, but it could have read files that are gone. It is judged anew by whatever its contract is."""
    node, spec = board.state.nodes[id], board.current(id)
    facts = [Fact(f"the bridge for {mended}", "files that stay, since this ran beside them", "they were taken out")]
    board.note("attempt", id, attempt=number, result="unknown", facts=facts)
    if board.state.status == "stopping":
        return
    if spec.effect == "idempotent" and node.step == "act":
        bridges.reopen(board, id)
    elif any(map(looks_at_content, spec.post)):
        node.step = "recheck"
        board.release(id)
    else:
        node.step = "recheck"
        escalate(board, id, "review", facts)


def _its_own_fault(board: Board, id: str) -> bool:
    """A proposer's check of its own sandboxed work could not tell. That is not worth waking a person for."""
    spec = board.current(id)
    return (
        spec.proposed
        and spec.replaceable
        and board.by_proposer(id)
        and bool(spec.run)
        and not board.state.nodes[id].bare
    )


def _fallbacks_are_untried(board: Board, id: str, trouble: Trouble) -> bool:
    """The bridge on trial has mended `pre`, so only now has the action had its turn."""
    trial = board.state.trials.get(id)
    mended_pre = trial is not None and trial.status == "open" and trial.trouble.unmet and not trouble.unmet
    return mended_pre and trouble.fallbacks < len(board.spec(id).fallbacks)


def on_rejected(board: Board, id: str, who: str) -> None:
    """A person refused to let the node start."""
    node = board.state.nodes[id]
    trouble = node.trouble = node.trouble or Trouble()
    facts = [Fact(id, "a person's approval", f"rejected by {who}")]
    node.step = "act" if node.step == "recheck" else node.step
    if board.by_proposer(id):
        quarantine(board, id)
    if trials.lose(board, id, facts):
        return
    if trouble.action and trouble.origin == "proposer":
        trouble.feedback = as_feedback(board.current(id), facts)
        repair(board, id)
    else:
        trouble.facts = facts
        trouble.given_up = trouble.given_up if board.by_proposer(id) else ["bridge"]
        resynthesise(board, id)


def _again(board: Board, id: str) -> None:
    if board.state.nodes[id].state == "executing":
        board.move(id, "ready")


def _retry(board: Board, id: str, trouble: Trouble) -> None:
    pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(trouble.retries, 16))
    trouble.retries += 1
    board.note("retry", id, retry=trouble.retries, pause=pause)
    board.hold(id)
    _again(board, id)
    board.state.sleeps[id] = board.now + pause
    board.commands.append(Sleep(id, board.now + pause))


def ask_requires(board: Board, id: str) -> None:
    """Spend nothing on a goal that may be out of reach."""
    requires = board.state.requires
    if requires.status == "waived" or not board.state.plan.requires:
        repair(board, id)
        return
    board.hold(id)
    requires.waiting.append(id)
    if requires.status == "holds":
        requires.status = "due"
    elif requires.status == "escalated":
        requires.stopped.append(id)
        fail(board, id)


def on_requires(board: Board, outcome: Outcome) -> None:
    """Take up the verdict on `requires`."""
    requires = board.state.requires
    requires.number += 1
    if outcome.result == "verified":
        requires.status = "due" if requires.waiting else "holds"
        release(board)
        return
    requires.status = "escalated"
    suspects = requires.covered + requires.waiting
    requires.stopped = list(suspects)
    for id in suspects:
        fail(board, id)
    reason: Reason = "review" if outcome.result == "unknown" else "requires"
    escalate(board, suspects[0] if suspects else REQUIRES, reason, outcome.facts, about_requires=True)


def release(board: Board) -> None:
    """Let the nodes that waited for `requires` go on. Those that it had stopped were not at fault."""
    requires = board.state.requires
    while requires.covered:
        id = requires.covered.pop(0)
        if id in requires.stopped:
            requires.stopped.remove(id)
            bridges.start_afresh(board, id)
        else:
            repair(board, id)


def repair(board: Board, id: str) -> None:
    """Level 1: the same contract, another action."""
    trouble, fallbacks = board.state.nodes[id].trouble, board.spec(id).fallbacks
    if trouble and not trouble.unmet and trouble.fallbacks < len(fallbacks):
        trouble.fallbacks += 1
        board.state.spent.repairs += 1
        replace_action(board, id, fallbacks[trouble.fallbacks - 1], "author")
    elif asking.begin_repair(board, id):
        _again(board, id)
    else:
        resynthesise(board, id)


def replace_action(board: Board, id: str, action: Action, origin: Origin) -> None:
    node = board.state.nodes[id]
    trouble = node.trouble = node.trouble or Trouble()
    trouble.action, trouble.origin, trouble.retries = action, origin, board.spec(id).retries
    node.step, node.bare = "act", False
    node.approved &= origin != "proposer"
    board.note("repair", id, action=action.written(), origin=origin)
    bridges.reopen(board, id)


def resynthesise(board: Board, id: str) -> None:
    """Level 2: the node fails, and a bridge is tried. Then level 3: a person."""
    fail(board, id)
    state = board.state
    group = state.nodes[split_id(id)[0]]
    alternatives = board.spec(id).alternatives
    while group.bridges < len(alternatives) and state.spent.replans < state.plan.budget.replans:
        group.bridges += 1
        state.spent.replans += 1
        board.note("replan", id, alternative=group.bridges, of=len(alternatives))
        if offer_bridge(board, id, alternatives[group.bridges - 1], "author"):
            return
    trouble = state.nodes[id].trouble
    while trouble and trouble.spares and state.spent.replans < state.plan.budget.replans:
        state.spent.replans += 1
        board.note("try", id, request="bridge", charged=True)
        if offer_bridge(board, id, rules.read_bridge(trouble.spares.pop(0)), "proposer"):
            return
    if items.park(board, id) or asking.begin_bridge(board, id):
        return
    trouble = state.nodes[id].trouble
    facts = [*trouble.facts, *trouble.feedback, *trouble.refusals] if trouble else []
    if group.bridges < len(alternatives):
        facts.append(Fact("budget.replans", "a replan for the next alternative", "none left"))
    hand_over(board, id, facts)


def hand_over(board: Board, id: str, facts: list[Fact]) -> None:
    """Level 3."""
    fail(board, id)
    escalate(board, id, "exhausted", facts)


def offer_bridge(board: Board, id: str, bridge: Bridge, origin: Origin) -> bool:
    """Apply a bridge, or hold it for a person. False if it is refused."""
    try:
        change = admit_bridge(board, id, bridge, origin)
    except PlanError as refusal:
        refuse(board, id, refusal, origin)
        return False
    if board.state.first_size and (churn := bridges.excess_churn(board, change)):
        held = escalate(board, id, "unstable", [churn, Fact("the bridge", None, bridge.written())])
        held.bridge, held.origin = bridge, origin
    else:
        apply_bridge(board, id, change, origin)
    return True


def admit_bridge(board: Board, id: str, bridge: Bridge, origin: Origin) -> bridges.Change:
    return rules.admit_bridge(board, id, bridge) if origin == "proposer" else bridges.admit(board, id, bridge)


def apply_bridge(board: Board, id: str, change: bridges.Change, origin: Origin) -> None:
    if origin == "proposer":
        trials.begin(board, id, change)
    bridges.apply(board, id, change, origin)


def refuse(board: Board, id: str, refusal: PlanError, origin: Origin) -> None:
    facts = [Fact(f"refused {problem.path}".rstrip(), None, problem.message[:500]) for problem in refusal.problems[:5]]
    board.note("refused", id, facts=facts)
    if origin == "proposer" and (trouble := board.state.nodes[id].trouble):
        trouble.refusals = facts
