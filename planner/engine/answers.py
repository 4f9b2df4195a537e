"""What a person's answer does. An answer that cannot apply is refused before anything changes."""

from dataclasses import replace
from typing import assert_never

from replan.planner.errors import BadInput
from replan.planner.evidence import Fact
from replan.planner.people.escalations import choices, fail, withdraw
from replan.planner.plan.actions import Action
from replan.planner.plan.model import Bridge, Node
from replan.planner.recovery import bridges, ladder
from replan.planner.recovery.quarantine import signature
from replan.planner.run.board import Board
from replan.planner.run.candidates import Search
from replan.planner.run.messages import DONE_WHEN, Answer, split_id
from replan.planner.run.state import Escalation, Origin, Trouble
from replan.planner.sampling import asking, draws
from replan.planner.search import generating, loop, submissions


def on_answer(board: Board, answer: Answer) -> None:
    state = board.state
    if state.ended or (state.status == "stopping" and answer.escalation):
        raise BadInput("the run has ended" if state.ended else "the run is being cancelled")
    if answer.escalation is None:
        stop(board, answer)
        return
    escalation = state.escalations.get(answer.escalation)
    if escalation is None:
        raise BadInput(f"escalation {answer.escalation} is not open; it takes exactly one answer")
    if answer.choice not in (allowed := choices(board, escalation)):
        flags = ", ".join(f"--{choice}" for choice in allowed)
        raise BadInput(f"{escalation.id} ({escalation.reason}) takes {flags}, and not --{answer.choice}")
    change = _admitted(board, escalation, answer)

    del state.escalations[escalation.id]
    given = {"run": answer.run, "budget": answer.budget and answer.budget.written(), "note": answer.note}
    given = {key: value for key, value in given.items() if value}
    board.note("answered", escalation.node, id=escalation.id, choice=answer.choice, who=answer.who, **given)
    waiting = [each for each in state.escalations.values() if each.reason == "budget"] if answer.budget else []
    if answer.budget:
        budget = state.plan.budget.model_copy(update=answer.budget.given())
        state.plan = state.plan.model_copy(update={"budget": budget})
    if answer.choice == "abort":
        stop(board, answer)
    elif escalation.about_requires:
        _about_requires(board, answer)
    elif escalation.node and change is not None:
        _bridge(board, escalation.node, change, "person" if answer.bridge else escalation.origin)
    elif escalation.node:
        _about_node(board, escalation.node, escalation, answer)
    if answer.choice == "budget" and state.rules > 1:
        _lift_the_rest(board, [each for each in waiting if each.id in state.escalations])


def _lift_the_rest(board: Board, waiting: list[Escalation]) -> None:
    """A ceiling is the run's, so one answer serves every search that had met it."""
    for escalation in waiting:
        if escalation.node and (search := draws.search_at(board, escalation.node)):
            withdraw(board, escalation, "the budget was raised")
            loop.resume(board, escalation.node, search)


def _admitted(board: Board, escalation: Escalation, answer: Answer) -> bridges.Change | None:
    """The bridge that this answer applies, if any. Raises PlanError if it, or a new command, is invalid."""
    id = escalation.node or ""
    if answer.choice == "run" and id != DONE_WHEN:
        bridges.admit(board, id, Bridge(nodes={split_id(id)[0]: Node(run=answer.run)}))
    if answer.choice == "bridge" and answer.bridge:
        return bridges.admit(board, id, answer.bridge)
    if answer.choice in ("approve", "accept") and escalation.bridge:
        return ladder.admit_bridge(board, id, escalation.bridge, escalation.origin)
    return None


def _bridge(board: Board, id: str, change: bridges.Change, origin: Origin) -> None:
    node, before, trouble = board.state.nodes[id], board.spec(id), board.state.nodes[id].trouble
    acted = node.step == "recheck" and not board.by_proposer(id)
    fail(board, id)
    ladder.apply_bridge(board, id, change, origin)
    if acted and id in board.state.nodes and signature(board.spec(id)) == signature(before):
        node.step, node.trouble = "recheck", trouble  # Its action has run. Only its checks were in question.


def _about_requires(board: Board, answer: Answer) -> None:
    requires = board.state.requires
    requires.status = "due" if answer.choice == "retry" else "waived"
    if requires.status == "waived":
        requires.covered, requires.waiting = requires.covered + requires.waiting, []
        ladder.release(board)


def _about_node(board: Board, id: str, escalation: Escalation, answer: Answer) -> None:
    node = board.state.nodes[id]
    trouble = node.trouble = node.trouble or Trouble()
    if escalation.reason == "review" and trouble.search and _about_candidates(board, id, trouble.search, answer):
        return
    if answer.choice != "budget":
        draws.drop_search(board, id)
    else:
        trouble.given_up = []
    match answer.choice:
        case "budget" if trouble.search:
            loop.resume(board, id, trouble.search)
        case "retry" if not board.state.plan.nodes:
            node.trouble = None
            ladder.resynthesise(board, id)
        case "retry" if escalation.reason == "review":
            board.release(id)  # Only the checks run again.
        case "retry" if escalation.reason == "in_doubt":
            bridges.reopen(board, id)
        case "retry":
            bridges.start_afresh(board, id)
        case "run":
            ladder.replace_action(board, id, Action(run=answer.run), "person")
        case "accept" if escalation.reason == "review" and node.step != "recheck":
            trouble.waive_pre = True  # It is the precondition that was accepted. The action has yet to run.
            board.release(id)
        case "accept":
            if node.state == "ready":
                fail(board, id)
            ladder.on_verified(board, id, None, override={"who": answer.who, "note": answer.note})
        case "approve":
            node.approved, node.bare = True, escalation.unboxed
            board.release(id)
        case "reject" if node.asked and node.asked.state == "REVIEW":
            why = f"rejected by {answer.who}" + (f": {answer.note}" if answer.note else "")
            submissions.on_failed(board, id, [Fact("review", None, why)])
        case "reject" if escalation.reason in ("approval", "review"):
            ladder.on_rejected(board, id, answer.who)
        case "budget" if escalation.bridge and ladder.offer_bridge(board, id, escalation.bridge, escalation.origin):
            pass
        case "budget" if escalation.reason == "exhausted" and asking.begin_repair(board, id):
            pass
        case "reject" | "budget":
            ladder.resynthesise(board, id)
        case "bridge" | "abort":
            raise AssertionError(answer)
        case _:
            assert_never(answer.choice)


def _about_candidates(board: Board, id: str, search: Search, answer: Answer) -> bool:
    """False if the answer means here what it means anywhere."""
    match answer.choice:
        case "accept":
            search.override = {"who": answer.who, "note": answer.note}
            generating.deliver(board, id, search)
        case "retry" if search.winner is None:
            generating.check_again(board, id, search)
        case "retry":
            bridges.start_afresh(board, id)
        case "reject":
            generating.lose(board, id, [Fact(id, "a person's approval", f"rejected by {answer.who}")])
        case _:
            return False
    return True


def stop(board: Board, answer: Answer) -> None:
    """Stop the run. It ends once its lanes have come back, so that what had finished is kept."""
    state = board.state
    if state.status == "stopping":
        return
    state.status, state.sleeps, state.undo = "stopping", {}, answer.undo
    board.note("stopping", who=answer.who, note=answer.note, undo=answer.undo)
    for escalation in list(state.escalations.values()):
        withdraw(board, escalation, "the run was aborted")
    state.lanes = {id: replace(lane, stop=True) for id, lane in state.lanes.items()}
    board.commands += state.lanes.values()
