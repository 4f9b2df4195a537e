"""A node's searches as funnels, and one candidate in full."""

import json
from dataclasses import asdict

from replan.console.models import Candidate, CandidateCheck, CandidateRow, Funnel, Judge, Page, Tier, page_of
from replan.console.texts import fact_texts, shortened
from replan.planner.errors import BadInput
from replan.views import searches
from replan.views.funnel import cost_texts, result_text, tier_text
from replan.views.watched import WatchedRun
from replan.views.words import fate_text


def _row(candidate: searches.Candidate) -> CandidateRow:
    return CandidateRow(
        index=candidate.index, fate=candidate.fate, level=candidate.level, sentence=fate_text(asdict(candidate))
    )


def funnel(search: searches.Search) -> Funnel:
    return Funnel(
        kind=search.kind,
        strategy=search.strategy,
        at=search.began,
        outcome=search.outcome,
        winner=search.winner,
        held=search.held,
        sentence=result_text(search),
        tiers=[Tier(**asdict(tier), sentence=tier_text(tier)) for tier in search.funnel],
        candidates=list(map(_row, search.candidates.values())),
        cost=cost_texts(search.cost),
    )


def funnels(view: WatchedRun, id: str, page: int | None) -> Page[Funnel]:
    found = searches.searches(view.ledger, view.run.id, id)
    # What a generator wrote says more than the bridges that were tried after it.
    latest = max(enumerate(found, 1), key=lambda each: (each[1].kind == "generate", each[0]), default=(1,))[0]
    return page_of(found, page or (len(found) if found and found[-1].is_open else latest), 1, funnel)


def candidate(view: WatchedRun, id: str, search: int, index: int) -> Candidate:
    ledger, run = view.ledger, view.run.id
    chosen = searches.searches(ledger, run, id)[search - 1 : search]
    if not chosen or not (found := chosen[0].candidates.get(index)):
        raise BadInput(f"node '{id}' has no candidate {index} in search {search}")
    draw, (checks, notes) = searches.drawn(ledger, run, found.draw), searches.checked(ledger, run, found)
    reply = {key: it for key, it in (draw.reply or {}).items() if key not in ("usage", "files")}
    files = (draw.reply or {}).get("files")
    if not (isinstance(files, dict) and all(isinstance(text, str) for text in files.values())):
        reply, files = reply | ({} if files is None else {"files": files}), {}
    return Candidate(
        **dict(_row(found)),
        round=found.round,
        parents=found.parents,
        tokens=found.tokens,
        proposer=draw.proposer,
        settings=draw.request.get("settings", {}) | {key: draw.request[key] for key in ["hint"] if key in draw.request},
        facts=fact_texts(found.facts if not any(check.facts for check in checks) else ()),
        checks=[
            CandidateCheck(stage=c.stage, check=c.check, verdict=c.verdict, facts=fact_texts(c.facts)) for c in checks
        ],
        notes=notes,
        score=found.score,
        rating=found.rating,
        marks=found.marks,
        judges=[_judge(searches.drawn(ledger, run, number)) for number in found.judged],
        changes=draw.changes,
        files={name: shortened(text) for name, text in files.items()},
        reply=shortened(json.dumps(reply, indent=2, ensure_ascii=False)) if reply else "",
    )


def _judge(draw: searches.Drawn) -> Judge:
    answers = (draw.reply or {}).get("answers")
    given = zip(draw.request.get("questions", ()), answers if isinstance(answers, list) else (), strict=False)
    return Judge(name=draw.proposer or "", answers={q: a for q, a in given if isinstance(a, bool)}, flaw=draw.flaw)
