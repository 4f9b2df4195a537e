"""The state of every node of a run, folded from its history."""

import json
from dataclasses import fields
from typing import Any, get_args

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.planner.run.item_states import told_state
from replan.planner.run.messages import DONE_WHEN, REQUIRES, Entry, child_id
from replan.planner.run.state import origin_of
from replan.planner.run.states import State
from replan.views import snapshots
from replan.views.model import NodeStatus, RunStatus, Spent, facts_of
from replan.views.snapshots import Snapshot
from replan.views.summary import Outline

STATES: tuple[State, ...] = get_args(State)


class RunView(Outline):
    takes_snapshots = True
    """False for a view that keeps more of the history than a snapshot has."""

    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        super().__init__(ledger, run)
        self._folder = ledger.home.run(run.key).path
        snapshot = snapshots.load(self._folder) if self.takes_snapshots else None
        self._remembered = 0
        if snapshot and ledger.has_entry(run.id, snapshot.seq):
            self._remembered = snapshot.seq
            vars(self).update(vars(snapshot))
            return
        plan = json.loads(ledger.get(run.id, run.plan))
        self.nodes: dict[str, NodeStatus] = {}
        self.spent = Spent()
        self.quarantine: list[dict[str, Any]] = []
        self.first_size, self.touched = len(plan.get("nodes", {})), 0
        self._define(plan.get("nodes", {}), "author")
        if plan.get("done_when"):
            self.nodes[DONE_WHEN] = NodeStatus("The plan's finish line")

    def catch_up(self) -> list[Entry]:
        """Apply, and give, what has been written since the last call."""
        entries = self.ledger.entries(self.run.id, after=self.seq)
        for entry in entries:
            self.apply(entry)
        return entries

    def apply(self, entry: Entry) -> None:
        super().apply(entry)
        data, id = entry.data, entry.node or ""
        if "tool_seconds" in data:
            self.spent.tools.add(data["tool_seconds"])
        match entry.kind:
            case kind if kind in STATES:
                self._move(self.nodes[id], kind, entry)
            case "attempt" if id != REQUIRES:
                self.nodes[id].facts = facts_of(entry)
            case "expanded":
                group = self.nodes[id]
                group.items = data["items"]
                self.nodes.update((child_id(id, i), NodeStatus(origin=group.origin)) for i in range(data["items"]))
            case "repair":
                self.spent.repairs += data["origin"] == "author"
            case "try":
                self.spent.repairs += data["request"] == "repair"
                self.spent.replans += data["charged"]
            case "sample":
                self.spent.tokens += data["tokens"]
                self.spent.usd += data["usd"]
                cost = self.spent.verification if data["request"] == "judge" else self.spent.generation
                cost.add(data.get("seconds", 0.0), data["tokens"], data["usd"])
            case "vetted":
                self.spent.verification.add(data["seconds"])
            case "item":
                self.nodes[id].item = told_state(data)
            case "undo":
                self.nodes[id].undone = data["undone"]
            case "replan":
                self.spent.replans += 1
            case "quarantined":
                self.quarantine.append({"node": id, **data})
            case "bridge":
                self._define(data["nodes"], data["origin"])
                for dropped in data["drop"]:
                    for index in range(self.nodes.pop(dropped).items or 0):
                        del self.nodes[child_id(dropped, index)]
                size = len(data["nodes"]) + len(data["drop"])
                self.touched += size if self.first_size and not data.get("taken_back") else 0
                self.first_size = self.first_size or size
                self.spent.churn = round(self.touched / self.first_size, 3)

    def _define(self, written: dict[str, Any], origin: Any) -> None:
        for id, spec in written.items():
            node = self.nodes.setdefault(id, NodeStatus())
            node.goal, node.needs = spec.get("goal", ""), spec.get("needs", [])
            node.origin = origin_of(spec.get("proposed", False), origin)

    def _move(self, node: NodeStatus, state: State, entry: Entry) -> None:
        node.state, data = state, entry.data
        if state == "executing":
            node.attempts += data["step"] not in ("recheck", "deliver")
            node.origin = data["origin"]
        elif state == "failed":
            node.facts = facts_of(entry)
        elif state == "verified":
            node.override, node.skipped = data.get("override"), data.get("skipped", False)
            node.reused = data.get("reused", False)
            node.attempts -= node.skipped or node.reused
            node.facts = node.facts if node.override else []

    def full(self, *, outputs: bool = True) -> RunStatus:
        """The run as it stands. Outputs and evidence come from each node's last receipt."""
        self.catch_up()
        if self.takes_snapshots and self.seq - self._remembered > snapshots.ENTRIES:
            self._remembered, kept = self.seq, {each.name: getattr(self, each.name) for each in fields(Snapshot)}
            snapshots.store(self._folder, Snapshot(**kept))
        for receipt in self.ledger.last_receipts(self.run.id) if outputs else ():
            if (node := self.nodes.get(receipt.node)) and receipt.stage == "finished":
                node.evidence = json.loads(receipt.evidence) if receipt.evidence != "{}" else {}
                node.evidence.pop("brief", None)
                is_item_list = node.items is not None and node.state != "verified"
                node.output = (
                    None if receipt.output is None or is_item_list else self.ledger.unpack(receipt.run, receipt.output)
                )
        summary = self.summary()
        return RunStatus(
            **{field.name: getattr(summary, field.name) for field in fields(summary)},
            workspace=self.context.workspace,
            nodes={id: node for id, node in self.nodes.items() if id != DONE_WHEN},
            done_when=self.nodes.get(DONE_WHEN),
            spent=self.spent,
            quarantine=self.quarantine,
        )
