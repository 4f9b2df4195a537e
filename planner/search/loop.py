"""The one search loop: draw, climb the cascade, stop by the rules, and choose.

    structure -> duplicates -> post -> sealed -> score -> judges

It serves `generate`, repairs, bridges and first plans. What differs between them is in their `Subject`.
"""

from replan.planner.evidence import Fact
from replan.planner.recovery import turns
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.messages import Draw, Outcome, RequestKind, Sample, Vet, Want
from replan.planner.sampling import draws, judging, stopping
from replan.planner.sampling.strategies import CLIMBERS, POLICIES, shortlist
from replan.planner.search.generating import Candidates
from replan.planner.search.patching import Patches
from replan.planner.search.subject import Subject
from replan.planner.search.submissions import Panel

_SUBJECTS: dict[RequestKind, Subject] = {
    "repair": Patches(),
    "bridge": Patches(),
    "plan": Patches(),
    "generate": Candidates(),
    "judge": Panel(),
}


def on_sample(board: Board, draw: Draw, number: int, outcome: Outcome) -> None:
    state, id, sample = board.state, draw.node, outcome.sample or Sample(flaw="cancelled")
    state.spent.tokens += sample.tokens
    state.spent.usd += sample.usd
    state.tools |= sample.tools
    said = {"reply": sample.reply} if sample.reply is not None else {"flaw": sample.flaw}
    cost = {"tokens": sample.tokens, "usd": sample.usd, "seconds": outcome.seconds}
    about = {"request": draw.request["kind"], "search": draw.search, "candidate": draw.request["sample"]}
    board.note("sample", id, attempt=number, **about, **cost, **said)
    if (search := draws.search_of(board, draw)) is None:
        return  # It is paid for, and no longer wanted.
    subject, want = _SUBJECTS[search.kind], draw.want or Want(search.sample)
    search.tokens += sample.tokens
    if sample.need:
        state.needs[search.kind] = state.needs.get(search.kind, sample.need) | sample.need
    if sample.stop in ("tokens", "usd") or (sample.reply is None and board.time_left <= 0):
        draws.put_back(board, id, search, draw, want, sample)
    elif want.judge is not None:
        judging.on_mark(board, id, search, search.candidates[want.sample], sample)
    elif sample.stop == "outage" and len(subject.settings(board, id, search).models) < 2:
        search.ceiling, search.flaw = "outage", sample.flaw
    else:
        candidate = Candidate(want.sample, number, want.round, want.parents, sample.tokens, facts=outcome.facts)
        candidate.changes = _shown(outcome, sample) if subject.may_need_a_person(board, id) else []
        _on_candidate(board, id, search, candidate, sample)
    advance(board, id, search)


def _shown(outcome: Outcome, sample: Sample) -> list[Fact]:
    answer = [Fact("its answer", None, sample.reply["output"])] if sample.reply and "output" in sample.reply else []
    return [*[Fact("its changes", None, outcome.changes)] * bool(outcome.changes), *answer]


def _on_candidate(board: Board, id: str, search: Search, candidate: Candidate, sample: Sample) -> None:
    search.sample += 1
    if (why := (sample.reply or {}).get("give_up")) is not None:
        candidate.gave_up, candidate.facts = True, [Fact("the proposer gave up", None, str(why)[:500])]
    _SUBJECTS[search.kind].admit(board, id, search, candidate, sample)
    twin = next((each for each in search.candidates.values() if each.key == candidate.key), None)
    search.candidates[candidate.index] = candidate
    if not candidate.key:
        draws.settle(board, id, search, candidate, "failed")
    elif twin:
        candidate.level, candidate.same_as, candidate.reply = "duplicates", twin.index, None
        draws.settle(board, id, search, candidate, "duplicate")
    else:
        candidate.level = "duplicates"


def on_vetted(board: Board, vet: Vet, number: int, outcome: Outcome) -> None:
    id, found = vet.node, outcome.vetted
    board.note("vetted", id, attempt=number, search=vet.search, candidate=vet.candidate, seconds=outcome.seconds)
    if (search := draws.search_of(board, vet)) is None:
        return
    candidate = search.candidates[vet.candidate]
    candidate.vet, candidate.facts = number, outcome.facts
    if found:
        candidate.level, candidate.progress, candidate.score = found.level, found.progress, found.score
        candidate.holds = found.verdict == "pass"
    _SUBJECTS[search.kind].on_vetted(board, id, vet, candidate)
    if not candidate.holds and board.time_left <= 0:  # The deadline may be what ended its checks.
        search.ceiling = "deadline"
        draws.settle(board, id, search, candidate, "unchecked")
    elif not found or found.verdict == "unknown":
        draws.settle(board, id, search, candidate, "unknown")
    else:
        _after_checks(board, id, search, candidate)
    advance(board, id, search)


def _after_checks(board: Board, id: str, search: Search, candidate: Candidate) -> None:
    subject = _SUBJECTS[search.kind]
    ranking, how = subject.ranking(board, id), subject.settings(board, id, search)
    steers = how.strategy in CLIMBERS and not ranking.score and candidate.level == "post"
    if ranking.judges and (candidate.holds or steers):
        judging.consult(board, id, search, candidate, ranking.judges)
    else:
        draws.settle(board, id, search, candidate, "passed" if candidate.holds else "failed")


def _is_busy(board: Board, search: Search) -> bool:
    return bool(draws.out_for(board, search) or search.having("due") or (search.wants and not search.ceiling))


def resume(board: Board, id: str, search: Search) -> None:
    """A person has raised the ceiling."""
    search.ceiling = None
    for candidate in search.having("unchecked"):
        candidate.fate = "waiting"
    if search.wants or not search.candidates:
        board.state.asking += [id] * (id not in board.state.asking)
    if search.wants or search.candidates:
        advance(board, id, search)


def advance(board: Board, id: str, search: Search) -> None:
    """Take the search as far as it can go without a reply."""
    subject = _SUBJECTS[search.kind]
    ranking, how = subject.ranking(board, id), subject.settings(board, id, search)
    for candidate in shortlist(search, how, all_in=not _is_busy(board, search)):
        if subject.waits_for_room(board, id) and not _has_room(board, id):
            candidate.fate = "due"
            board.state.vetting.append(id)
        else:
            _vet(board, id, search, candidate)
    ranks = ranking.score or ranking.judges
    won = not ranks and bool(search.having("passed"))  # With nothing to rank by, the first pass wins.
    if not won and _is_busy(board, search):
        return
    for candidate in search.having("judging"):  # A ceiling has cut the panel short.
        judging.rate(board, id, search, candidate)
    batch = POLICIES[how.strategy](search, how)
    if not (why := stopping.reason(search, how, has_more=bool(batch))):
        draws.ask_for(board, id, search, batch)
        return
    draws.dismiss(board, search)
    for candidate in search.having("waiting", "due", "vetting"):
        draws.settle(board, id, search, candidate, "unchecked")
    subject.conclude(board, id, search, why)


def _vet(board: Board, id: str, search: Search, candidate: Candidate) -> None:
    candidate.fate = "vetting"
    if not _SUBJECTS[search.kind].send_vet(board, id, search, candidate):
        candidate.holds = True
        _after_checks(board, id, search, candidate)


def _has_room(board: Board, id: str) -> bool:
    out = sum(isinstance(errand, Vet) for errand in board.errands())
    return out < board.state.plan.parallel and turns.may_be_judged(board, id)


def dispatch(board: Board) -> bool:
    """Send out what has waited its turn. True if a search met a ceiling, and has gone on from there."""
    state = board.state
    while id := next((id for id in state.vetting if _has_room(board, id)), None):
        state.vetting.remove(id)
        if (search := draws.search_at(board, id)) and (due := search.having("due")):
            _vet(board, id, search, due[0])
    if (stopped := draws.dispatch(board)) and (search := draws.search_at(board, stopped)):
        advance(board, stopped, search)
    return bool(stopped)
