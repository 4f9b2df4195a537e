"""Beginning a search and sending out its draws, each with its share of what may be spent."""

from dataclasses import replace
from math import inf

from replan.planner.evidence import Fact
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Ceiling, Fate, Search
from replan.planner.run.messages import PROPOSER, Draw, Need, RequestKind, Sample, Vet, Want
from replan.planner.run.state import Trouble
from replan.planner.sampling.briefs import furnished
from replan.planner.sampling.requests import request
from replan.planner.sampling.strategies import Batch

_ALLOWANCE = 32_000
"""The tokens that a draw holds while it is out, so that draws side by side cannot pass the ceiling together."""
_LEAST_SHARE = 25_000
"""What a candidate holds at least, until one has shown what it takes."""
_MARGIN = 1.25
_MOST_PATCHES = 4


def begin(board: Board, id: str, kind: RequestKind, *, charged: bool = False) -> Search:
    state, node = board.state, board.state.nodes[id]
    trouble = node.trouble = node.trouble or Trouble()
    if kind not in trouble.tries:
        trouble.refusals = []
    trouble.tries[kind] = trouble.tries.get(kind, 0) + 1
    state.searches_made += 1
    node.searches += 1
    trouble.search = Search(kind, charged, state.searches_made)
    board.hold(id)
    return trouble.search


def drop_search(board: Board, id: str) -> None:
    """Give up a node's try, if it has one. A try that drew no sample costs nothing."""
    trouble = board.state.nodes[id].trouble
    if trouble and (search := trouble.search):
        if not search.sample:
            board.state.spent.replans -= search.charged
            trouble.tries[search.kind] -= 1
        if board.state.rules > 1:
            dismiss(board, search)
        trouble.search = None


def search_at(board: Board, id: str) -> Search | None:
    """The node's search, while it is still going on."""
    node = board.state.nodes.get(id)
    search = node.trouble.search if node and node.trouble and board.state.status != "stopping" else None
    return search if search and search.winner is None else None


def search_of(board: Board, errand: Draw | Vet) -> Search | None:
    """The search that still waits for this errand, if one does."""
    search = search_at(board, errand.node)
    return search if search and search.id == errand.search else None


def out_for(board: Board, search: Search) -> list[Draw | Vet]:
    return [each for each in board.errands() if isinstance(each, Draw | Vet) and search_of(board, each) is search]


def dismiss(board: Board, search: Search) -> None:
    """Cancel what is out for a search. Each errand still comes back, with what it cost."""
    for errand in out_for(board, search):
        board.dismiss(errand)


def settle(board: Board, id: str, search: Search, candidate: Candidate, fate: Fate) -> None:
    candidate.fate = fate
    keys = ("draw", "vet", "round", "parents", "level", "fate", "same_as", "score", "marks", "rating", "facts")
    told = {key: value for key in keys if (value := getattr(candidate, key)) not in (None, [])}
    board.note("candidate", id, search=search.id, candidate=candidate.index, **told)


def ask_for(board: Board, id: str, search: Search, batch: Batch) -> None:
    def round_after(parents: list[int]) -> int:
        return max((search.candidates[parent].round + 1 for parent in parents), default=0)

    first = max(search.sample, max(search.candidates, default=-1) + 1)
    ask(board, id, search, [Want(first + turn, round_after(each), each) for turn, each in enumerate(batch)])


def ask(board: Board, id: str, search: Search, wants: list[Want]) -> None:
    if not search.wants:
        board.state.asking.append(id)
    search.wants = sorted([*search.wants, *wants], key=lambda want: want.sample)


def put_back(board: Board, id: str, search: Search, draw: Draw, want: Want, sample: Sample) -> None:
    """A draw could not be afforded. If it had only a share, it goes again with more."""
    ask(board, id, search, [want])
    if board.time_left <= 0:
        search.ceiling = "deadline"
    elif sample.stop not in draw.shared:
        search.ceiling = "usd" if sample.stop == "usd" else _tokens_left(board, id, search)[1]


def dispatch(board: Board) -> str | None:
    """Send out draws in turn, while there is room. Gives a node whose search has just met a ceiling."""
    state, budget = board.state, board.state.plan.budget
    while state.asking:
        id = state.asking[0]
        if not (search := search_at(board, id)) or search.ceiling or not (trouble := state.nodes[id].trouble):
            state.asking.pop(0)
            continue
        out = [errand for errand in board.errands() if isinstance(errand, Draw)]
        tokens, scarce = _tokens_left(board, id, search)
        usd = inf if budget.usd is None else budget.usd - state.spent.usd - sum(draw.usd or 0 for draw in out)
        share, money, most = _share(board, search, tokens, usd)
        if out and (len(out) >= most or tokens < share or usd < money):
            return None
        if board.time_left <= 0 or tokens <= 0 or usd <= 0:
            search.ceiling = "deadline" if board.time_left <= 0 else scarce if tokens <= 0 else "usd"
            return id
        want = search.wants.pop(0) if search.wants else Want(search.sample)
        if not search.wants:
            state.asking.pop(0)
        draw = Draw(
            id,
            request(board, id, trouble, search, want),
            min(tokens, share),
            None if budget.usd is None else min(usd, money),
            budget.sample_timeout,
            min(2 * budget.sample_timeout + 60, board.time_left),
            search=search.id,
            want=want,
            unforeseen=state.needs.get(search.kind, Need()).unforeseen,
        )
        if search.is_for_a_patch:
            board.send_errand(PROPOSER, draw, f"{search.kind} for {id}")
        else:
            shared = ["tokens"] * bool(out or share < tokens) + ["usd"] * bool(out or money < usd)
            spec, guard, draw = furnished(board, id, search, replace(draw, shared=shared))
            board.send_errand(PROPOSER, draw, f"candidate {want.sample} for {id}", spec, guard)
    return None


def _tokens_left(board: Board, id: str, search: Search) -> tuple[int, Ceiling]:
    """What is neither spent nor held, under the nearer of the run's ceiling and the search's own."""
    state, how = board.state, board.current(id).generate if search.kind == "generate" else None
    out = [errand for errand in board.errands() if isinstance(errand, Draw)]
    left = state.plan.budget.tokens - state.spent.tokens - sum(draw.tokens for draw in out)
    if how and how.tokens is not None:
        own = how.tokens - search.tokens - sum(draw.tokens for draw in out if draw.search == search.id)
        if own <= left:
            return own, "generate.tokens"
    return left, "tokens"


def _share(board: Board, search: Search, tokens: int, usd: float) -> tuple[int, float, int]:
    """The tokens and money for the next draw to hold, and how many draws may be out."""
    plan = board.state.plan
    if search.is_for_a_patch:
        return _ALLOWANCE, inf, _MOST_PATCHES
    if need := board.state.needs.get(search.kind):
        return int(need.tokens * _MARGIN) + 1, need.usd * _MARGIN if usd < inf else inf, plan.parallel
    return min(_ALLOWANCE, max(_LEAST_SHARE, tokens // max(1, len(search.wants)))), inf, plan.parallel


def deadline_fact(board: Board) -> Fact:
    state = board.state
    return Fact("budget.deadline", f"{state.plan.budget.deadline:g} s", f"{board.now - state.started:.1f} s")


def ceiling_fact(board: Board, key: str) -> Fact:
    if key == "deadline":
        return deadline_fact(board)
    spent, ceiling = getattr(board.state.spent, key), getattr(board.state.plan.budget, key)
    return Fact(f"budget.{key}", "enough for another sample", f"{spent:,g} of {ceiling:,g} spent")
