"""The dossier of an escalation: what happened, what stands verified, what was tried, and what to do."""

import json
import shlex
import time
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from replan.activities.ledger import reading, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.planner.evidence import CheckRecord, Fact
from replan.planner.plan.actions import Action
from replan.planner.plan.model import Budget
from replan.planner.run.messages import DONE_WHEN, REQUIRES, Entry, child_id, split_id
from replan.planner.walks import breadth_first
from replan.views.asks import explained
from replan.views.model import Asked, Escalation, NodeStatus, Spent
from replan.views.reasons import ARGUMENTS, effect_of, meaning_of
from replan.views.searches import Search, behind, checked
from replan.views.shape import Shape
from replan.views.status import STATES, RunView
from replan.views.words import Teller, details, sentence

MOST_LINKS, MOST_TRIED, MOST_NAMED = 20, 50, 50
"""Each list of a dossier is cut at one of these, and has its full length beside it."""


@dataclass(frozen=True)
class Link:
    """A verified ancestor, and what stands behind it."""

    node: str
    goal: str
    override: dict[str, Any] | None
    """Who accepted it, and why. If set, no check passed it."""
    skipped: bool
    items: int | None
    checks: list[dict[str, Any]]
    digests: dict[str, str]
    notes: list[str]


@dataclass(frozen=True)
class Event:
    at: float
    node: str | None
    kind: str
    text: str
    details: list[str]


@dataclass(frozen=True)
class Option:
    answer: str
    command: str
    effect: str


@dataclass(frozen=True)
class Dossier:
    run: str
    id: str
    node: str | None
    reason: str
    meaning: str
    at: float
    goal: str
    workspace: str
    node_goal: str
    action: dict[str, Any]
    """The node's own action, as it is written."""
    effect: str | None
    facts: list[Fact]
    answer: dict[str, Any] | None
    """How it was closed: `kind` is answered or withdrawn. The rest of the dossier is then as of that moment."""
    options: list[Option]
    """Empty once it is closed."""
    evidence: list[Link]
    """Overrides first, then nearest first."""
    evidence_total: int
    overrides_total: int
    tried: list[Event]
    """The latest, in order."""
    tried_total: int
    attempts: int
    spent: Spent
    budget: dict[str, Any]
    quarantine: list[dict[str, Any]]
    blocked: list[str]
    blocked_total: int
    others: list[str] = field(default_factory=list)
    """The run's other open escalations."""
    search: Search | None = None
    """The `generate` search that led here."""
    sealed: dict[int, CheckRecord] = field(default_factory=dict)
    """For each of its candidates that a sealed check stopped, that check. No request may hold these."""
    asked: Asked | None = None
    """For an `ask`: the question and the answer."""


def dossier(ledger: Ledger, run: str, escalation: str | None = None) -> Dossier:
    """Without an id: the oldest open escalation or, with none open, the last."""
    found = ledger.run(run)
    entries = ledger.entries(run, kinds=("escalated", "answered", "withdrawn", "bridge"))
    closings = {entry.data["id"]: entry for entry in entries if entry.kind in ("answered", "withdrawn")}
    ids = [entry.data["id"] for entry in entries if entry.kind == "escalated"]
    still_open = [id for id in ids if id not in closings]
    if not ids:
        raise BadInput(f"run {run} has had no escalation; see `replan status {run}`")
    if (id := escalation or (still_open or ids[-1:])[0]) not in ids:
        raise BadInput(f"run {run} has no escalation '{id}'; it has {', '.join(ids[-10:])}")

    closing = closings.get(id)
    view = _view(ledger, found, closing)
    if id not in view.escalations:  # It was closed a moment ago.
        return dossier(ledger, run, id)
    entries = [entry for entry in entries if entry.seq <= view.seq]
    subject, nodes = explained(ledger, view.escalations[id]), view.nodes
    node = nodes.get(subject.node or "", NodeStatus())
    definition, budget = _standing(json.loads(ledger.get(run, found.plan)), entries, subject.node)
    shape = Shape(nodes)
    ancestors, blocked = _ancestors(nodes, shape, subject.node), shape.blocked_by(subject)
    search = behind(ledger, subject, before=closing.seq if closing else None)
    tried = tried_before(view, subject, search)
    action_keys = {spec.alias or name for name, spec in Action.model_fields.items()}
    return Dossier(
        run=run,
        id=id,
        node=subject.node,
        reason=subject.reason,
        meaning=meaning_of(subject, search),
        at=subject.at,
        goal=found.goal,
        workspace=Context.of(found).workspace,
        node_goal=definition.get("goal", node.goal),
        action={key: value for key, value in definition.items() if key in action_keys},
        effect=definition.get("effect"),
        facts=subject.facts,
        answer={"kind": closing.kind, "at": closing.at, "text": sentence(closing), **closing.data} if closing else None,
        options=[] if closing else _options(view, subject, search, budget),
        evidence=[_link(view, each) for each in ancestors[:MOST_LINKS]],
        evidence_total=len(ancestors),
        overrides_total=sum(bool(nodes[each].override) for each in ancestors),
        tried=[Event(e.at, e.node, e.kind, sentence(e), details(e)) for e in tried[-MOST_TRIED:]],
        tried_total=len(tried),
        attempts=node.attempts,
        spent=view.spent,
        budget=budget,
        quarantine=[each for each in view.quarantine if each["node"] == subject.node][-MOST_NAMED:],
        blocked=blocked[:MOST_NAMED],
        blocked_total=len(blocked),
        others=[other for other in still_open if other != id],
        search=search,
        sealed=_sealed(ledger, run, search) if search else {},
        asked=subject.asked,
    )


class _FromTheStart(RunView):
    takes_snapshots = False


def _view(ledger: Ledger, run: tables.Run, before: Entry | None) -> RunView:
    view = RunView(ledger, run)
    if not before:
        view.catch_up()
        return view
    if view.seq >= before.seq:  # Its snapshot is of a later moment.
        view = _FromTheStart(ledger, run)
    for entry in reading.between(ledger, run.id, view.seq, before.seq - 1):
        view.apply(entry)
    return view


def _sealed(ledger: Ledger, run: str, search: Search) -> dict[int, CheckRecord]:
    stopped = [each for each in search.candidates.values() if each.verdicts.get("sealed") in ("fail", "unknown")]
    return {each.index: check for each in stopped[:MOST_NAMED] for check in checked(ledger, run, each)[0][-1:]}


def _standing(plan: dict[str, Any], entries: list[Entry], id: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The node's definition after the bridges, and the budget after the answers."""
    name = split_id(id or "")[0]
    definition, budget = plan["nodes"].get(name, {}), Budget().model_dump() | plan.get("budget", {})
    for entry in entries:
        if entry.kind == "bridge":
            definition = entry.data["nodes"].get(name, definition)
        elif entry.kind == "answered":
            budget |= entry.data.get("budget", {})
    return definition, budget


def _ancestors(nodes: dict[str, NodeStatus], shape: Shape, id: str | None) -> list[str]:
    """The verified work that leads to a node. An item of a `for_each` is listed only if it is an override."""
    first = shape.ends if id is None or id in (DONE_WHEN, REQUIRES) else nodes[split_id(id)[0]].needs
    found = [*dict.fromkeys(first), *breadth_first(first, lambda each: nodes[each].needs)]
    items = (child_id(each, index) for each in found for index in range(nodes[each].items or 0))
    found += [item for item in items if nodes[item].override]
    return sorted((each for each in found if nodes[each].state == "verified"), key=lambda e: not nodes[e].override)


def _link(view: RunView, id: str) -> Link:
    node, receipts = view.nodes[id], view.ledger.receipts(view.run.id, id)
    evidence = json.loads(receipts[0].evidence) if receipts else {}
    checks, digests, notes = evidence.get("checks", []), evidence.get("digests", {}), evidence.get("notes", [])
    return Link(id, node.goal, node.override, node.skipped, node.items, checks, digests, notes)


def tried_before(view: RunView, escalation: Escalation, search: Search | None) -> list[Entry]:
    """The history of the node, and of the failures whose bridges shaped it, without the bare changes of state.

    The candidates of `search` are left out, since they are shown as a funnel.
    """
    id = escalation.node
    name = split_id(id or "")[0]
    subjects = {id, name} | ({REQUIRES} if escalation.about_requires else set())
    for entry in reversed(view.ledger.entries(view.run.id, kinds=["bridge"])):
        if entry.seq <= view.seq and any(each in entry.data["nodes"] for each in subjects):
            subjects.add(entry.node)
    entries = (each for each in reading.about(view.ledger, view.run.id, subjects) if each.seq <= view.seq)
    return [
        entry
        for entry in filter(None, map(Teller(), entries))
        if entry.kind not in (*STATES, "status", "quarantined")
        and not (search and entry.kind in ("sample", "candidate") and entry.data.get("search") == search.id)
        and not (entry.kind == "escalated" and entry.data["id"] == escalation.id)
    ]


def effects(view: RunView, escalation: Escalation, search: Search | None) -> dict[str, str]:
    """Each answer that it takes, with what that would do."""
    receipts = view.ledger.receipts(view.run.id, escalation.node) if escalation.node else []
    about_pre = bool(receipts) and receipts[0].began is None
    return {each: effect_of(each, escalation, search, about_pre=about_pre) for each in escalation.answers}


def _options(view: RunView, escalation: Escalation, search: Search | None, budget: dict[str, Any]) -> list[Option]:
    arguments = ARGUMENTS | {"budget": f" {_higher(view, escalation, budget)}"}
    resolve = shlex.join(["replan", "resolve", escalation.run, escalation.id])
    return [
        Option(each, f"{resolve} --{each}{arguments.get(each, '')}", effect)
        for each, effect in effects(view, escalation, search).items()
    ]


def _higher(view: RunView, escalation: Escalation, budget: dict[str, Any]) -> str:
    """The budget that ran out, at a value that leaves as much room again."""
    named = {fact.where.removeprefix("budget."): fact for fact in escalation.facts if fact.where.startswith("budget.")}
    key = next((key for key in named if budget.get(key) is not None), "replans")
    value = max(2 * budget[key], 1)
    if key == "deadline":  # It counts from the run's start, and the wait for this answer counts too.
        return f"deadline={ceil((time.time() - (view.started or view.run.created) + budget[key]) / 60) + 10}m"
    if key == "churn" and isinstance(wanted := named[key].actual, int | float):
        value = max(value, ceil(wanted + 0.001))
    return f"{key}={value}"
