"""Making a new run that starts with what an old one had verified.

An attempt whose receipt is finished is never carried out. So a fork is an ordinary run whose ledger
already holds the receipts of the nodes that it reuses, written in the transaction that adds the run.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from secrets import token_hex
from typing import Any

from replan.activities.ledger import tables
from replan.activities.ledger.items import Items, quest_table
from replan.activities.ledger.store import Ledger, Receipt, is_digest
from replan.activities.secrets import Secrets
from replan.client.create import Created, create
from replan.client.edits import Edits
from replan.client.functions import FunctionNames
from replan.client.lineage import forks_of
from replan.client.parent import HAD_APPROVE, WROTE, Parent
from replan.client.proposers import ProposerChoice
from replan.planner.errors import BadInput, PlanError, nearest
from replan.planner.plan.load import checked
from replan.planner.plan.model import Plan
from replan.planner.recovery import reuse
from replan.planner.run.messages import split_id
from replan.views.model import RunStatus
from replan.views.status import RunView

_MOST_NAMED = 10


@dataclass(frozen=True)
class Fork:
    """What a fork takes over from its parent, and why not the rest."""

    parent: str
    start: str
    reused: list[str]
    rerun: dict[str, reuse.Why]
    approval: dict[str, str]
    """The nodes that wait for a person because this is a fork, and why."""
    notes: list[str]


@dataclass(slots=True)
class ForkStatus(RunStatus):
    fork: Fork

    @classmethod
    def of(cls, view: RunView, fork: Fork) -> "ForkStatus":
        status = view.full()
        return cls(**{field.name: getattr(status, field.name) for field in fields(status)}, fork=fork)


class Draft:
    """A fork that is decided and not yet stored. Without `plan`, it takes its parent's."""

    def __init__(
        self,
        ledger: Ledger,
        run: str,
        start: str,
        *,
        plan: Plan | None = None,
        file: Path | None = None,
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        proposer: Any = None,
        ignore_edits: Sequence[str] = (),
        repeat: bool = False,
    ) -> None:
        self._repeat, names = repeat, FunctionNames()
        self._ledger, self._id, self._file, self._proposer = ledger, id, file, proposer
        self._parent = parent = Parent(ledger, ledger.run(run))
        parent.require_still()
        self._require_free_id()
        if not parent.workspace.is_dir():
            raise BadInput(f"the workspace of run {run}, {parent.workspace}, is gone")
        self._table = quest_table(parent.first_plan.inputs)
        if self._table and (plan or inputs):
            raise BadInput(f"a fork of the quest {run} keeps its gate and inputs; for others, scan a new quest")
        self._plan = stored = checked(plan, inputs or {}) if plan else _own_plan(parent, inputs or {})
        if plan:  # Functions are compared by the names that they are stored under.
            stored = Plan.model_validate(self._plan.model_dump(mode="json", exclude_unset=True, fallback=names))
        pasts = parent.pasts(unlisted=set(parent.context["secrets"]).difference(stored.secrets))
        _require_start(start, stored, pasts)
        files = parent.files(path for past in pasts.values() for path in past.digests)
        modules = [*names.folders, *([str(file.parent.resolve())] if file else [])]
        edits = Edits(parent, names.functions, modules, ignore_edits).of(pasts)
        self._decision = decision = reuse.decide(
            stored, start, pasts, parent.first_plan.inputs, files, parent.first_plan.tools, edits
        )
        if self._table and not decision.lists:
            raise BadInput(
                f"a fork of the quest {run} starts from one item, as in --from 'item[0]', and also asks again "
                "for each that did not pass; to ask for them all, scan a new quest"
            )
        self._retried = reuse.retried(stored, decision, pasts, parent.first_plan.inputs)
        ended = parent.view.ended
        approval = reuse.guards(
            stored,
            decision,
            pasts,
            parent_ended=ended,
            bridged=parent.definitions.proposed,
            # Shared workers take an interrupted run on by themselves.
            unstoppable=parent.view.context.on_workers and not ended and parent.view.status != "waiting",
            elsewhere={
                split_id(id)[0]: other.run.id
                for other in forks_of(ledger, parent.run)
                for id in reuse.taken_over(pasts, other.pasts(), fork_ended=other.view.ended)
            },
            repeat=repeat,
        )
        notes = list(_notes(parent, stored, own_plan=not plan, repeat=repeat))
        if decision.for_files & approval.keys() and not repeat:
            notes.append("--repeat runs `once` nodes again unasked; --ignore-edits PATH reuses those that name PATH")
        self.fork = Fork(run, start, decision.reused, decision.rerun, approval, notes)

    def _require_free_id(self) -> None:
        if self._id and self._ledger.key_of(self._id):
            raise BadInput(f"run {self._id} exists; give the fork a new id, or use `replan resume {self._id}`")

    def _choice(self) -> ProposerChoice | None:
        """A plan with `generate` cannot be stored without a proposer."""
        if self._proposer is not None:
            return ProposerChoice(proposer=self._proposer)
        old = self._parent.context["proposer"] or {}
        hows = ((id, how) for id, node in self._plan.nodes.items() for how in node.searches)
        if not (asking := [id for id, how in hows if not how.models]):
            return None
        if old:
            return ProposerChoice(old.get("model"), old.get("base_url"), old.get("command"))
        if again := [id for id in asking if id in self.fork.rerun]:
            raise BadInput(
                f"'{again[0]}' would be generated again, and run {self._parent.run.id} has no proposer at hand; "
                "give one with replan.fork(proposer=...)"
            )
        return ProposerChoice(proposer=lambda request: {"give_up": "the fork has no proposer"})

    def store(self) -> Created:
        """Add the run, with all of its receipts or not at all."""
        ledger, parent, nodes = self._ledger, self._parent, dict(self._plan.nodes)
        for id in self.fork.approval:
            nodes[id] = nodes[id].model_copy(update={"approve": True})
        for id in nodes.keys() & self.fork.reused:
            nodes[id] = nodes[id].without({"approve"})
        plan, began = self._plan.model_copy(update={"nodes": nodes}), time.time()
        modules, choice = self._file and self._file.parent, self._choice()
        with ledger.transaction():
            created = create(ledger, plan, self._id, parent.workspace, modules, file=self._file, choice=choice)
            run = created.run
            if run.created < began or ledger.last_receipts(run.id):  # Another command took the id meanwhile.
                self._require_free_id()
            parent.require_unchanged()
            context = _context(parent.context, json.loads(run.context), self._proposer is not None)
            succeeds = [] if self._repeat else [*parent.view.context.succeeds, parent.run.key]
            retried = {id: parent.view.context.retried.get(id, parent.run.key) for id in self._retried}
            run.context = json.dumps(context | {"succeeds": succeeds, "retried": retried})
            ledger.set_context(run.id, run.context)
            ledger.save_all(list(self._receipts(run)))
            self._list_items(run)
        return created

    def _list_items(self, run: tables.Run) -> None:
        ledger, parent, reused = self._ledger, self._parent.run.id, set(self._decision.reused)
        items, old = Items(ledger, run.id), Items(ledger, parent).all()
        if self._table:
            ledger.put(run.id, ledger.get(parent, self._table))
            items.expect([each.node for each in old])
        items.take_over([each for each in old if each.node in reused])

    def _receipts(self, run: tables.Run) -> Iterator[Receipt]:
        parent, decision = self._parent, self._decision
        lists, reused = set(decision.lists), set(decision.reused)
        taken = [(1, *listing) for id in lists if (listing := parent.listing(id))]
        taken += [(2 if id in lists else 1, *parent.attempts[id][-1]) for id in reused]
        taken.sort(key=lambda each: each[2]["ended"])
        copier, now = _Copier(parent, run, self._plan), time.time()
        for place, (number, receipt, outcome) in enumerate(taken):
            # The times are the fork's own and keep the old order, which tells who saw a file last.
            at = now + place * 1e-6
            began, node = outcome["began"] and at, self._plan.nodes.get(receipt.node)
            had_approve = bool(node and node.approve and receipt.node in reused)
            outcome = outcome | {"began": began, "ended": at, "reused": True, HAD_APPROVE: had_approve}
            if outcome["result"] == "unjudged":  # Its judges have passed it since.
                outcome["result"] = "verified"
            outcome[WROTE] = parent.wrote(receipt.node)
            yield replace(
                receipt,
                run=run.id,
                number=number,
                began=began,
                outcome=json.dumps(outcome),
                evidence=copier.evidence(receipt.evidence),
                output=receipt.output and copier.output(receipt.output),
            )


class _Copier:
    """Carries stored JSON from the parent to the fork, whose blobs and secret markers are its own."""

    def __init__(self, parent: Parent, run: tables.Run, plan: Plan) -> None:
        self._ledger, self._from, self._to = parent.ledger, parent.run.id, run.id
        names = parent.context["secrets"]
        # Stand-ins, so that no secret has to be set. The space and the quote make each spelling distinct.
        stand_ins = {name: f' "{token_hex(16)}' for name in names}
        self._old = Secrets(names, stand_ins, parent.run.signing_key)
        self._same = Secrets(names, stand_ins, run.signing_key)
        self._new = Secrets([*names, *plan.secrets], {**os.environ, **stand_ins}, run.signing_key)

    def output(self, packed: str) -> str:
        if self._new.markers:
            value = self._new.mask(self._old.reveal(self._ledger.unpack(self._from, packed)))
            return self._ledger.pack(self._to, json.dumps(value, ensure_ascii=False).encode())
        return self._ledger.put(self._to, self._ledger.get(self._from, packed)) if is_digest(packed) else packed

    def evidence(self, stored: str) -> str:
        evidence = self._old.reveal(json.loads(stored))
        notes = self._new.mask(evidence.pop("notes", []))
        return json.dumps(self._same.mask(evidence) | {"notes": [*notes, f"reused from run {self._from}"]})


def _own_plan(parent: Parent, inputs: Mapping[str, Any]) -> Plan:
    id, plan = parent.run.id, parent.plan()
    if parent.context.get("needs_program"):
        raise BadInput(
            f"run {id} calls functions that cannot be imported; fork it from its program, with replan.fork(plan=...)"
        )
    if parent.definitions.proposed:
        try:
            checked(plan, {})
        except PlanError as error:
            raise BadInput(
                f"the plan of run {id} does not stand without what a proposer wrote ({error.problems[0]}); give --plan"
            ) from None
    return checked(plan, inputs)


def _require_start(start: str, plan: Plan, pasts: Mapping[str, reuse.Past]) -> None:
    group = start.partition("[")[0]
    if group not in plan.nodes or start not in (group, *reuse.children(group, pasts)):
        raise BadInput(f"the fork's plan has no node '{start}'{nearest(start, plan.nodes)}")


def _context(old: dict[str, Any], new: dict[str, Any], own_proposer: bool) -> dict[str, Any]:
    """What follows from the fork's plan, with the parent's proposer and modules."""
    added = [folder for folder in new["import_path"] if folder != new["workspace"]]
    folders = list(dict.fromkeys([*added, *old["import_path"]]))
    # A proposer that was an object in the parent's program is not at hand.
    proposer = new["proposer"] if own_proposer else old["proposer"] or None
    kept = {"proposer": proposer, "plan_file": new["plan_file"] or old["plan_file"]}
    return new | kept | {"import_path": folders}


def _notes(parent: Parent, plan: Plan, *, own_plan: bool, repeat: bool) -> Iterator[str]:
    id, old = parent.run.id, parent.first_plan.inputs
    if own_plan and not parent.definitions.from_a_goal and (proposed := list(parent.definitions.proposed)):
        named = ", ".join(proposed[:_MOST_NAMED]) + ", ..." * (len(proposed) > _MOST_NAMED)
        yield f"a proposer's changes to {named} are left out of the plan, though its files stay"
    for name in sorted(reuse.differing(old, plan.inputs) & old.keys() & plan.inputs.keys()):
        yield f"input {name} was {json.dumps(old[name])[:80]}, and is {json.dumps(plan.inputs[name])[:80]}"
    if not parent.view.ended:
        how = "would do the same work if it went on" if repeat else "cannot go on with what the fork takes over"
        yield f"run {id} has not ended, and {how}; `replan cancel {id}` ends it"
