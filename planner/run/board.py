"""A run's state with the indexes that make each move cost the node's degree, not the plan's size.

Everything here but `state` is derived from it, and is built again when a state is loaded.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any, get_args

from replan.planner.plan.model import Node
from replan.planner.plan.tools import Effect
from replan.planner.run.graph import Graph
from replan.planner.run.messages import (
    DONE_WHEN,
    Attempt,
    Command,
    Entry,
    Errand,
    Guard,
    ItemState,
    Lane,
    Step,
    child_id,
    split_id,
)
from replan.planner.run.sealing import sealings_of
from replan.planner.run.state import NodeState, RunState, Trial
from replan.planner.run.states import BROKEN, TRANSITIONS, IllegalTransition, State
from replan.planner.run.tallies import Tallies

NOT_CARRIED = frozenset({"needs", "fallbacks", "alternatives", "undo"})
"""The keys of a node that no attempt uses."""


class Board:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.now = 0.0
        self.entries: list[Entry] = []
        self.commands: list[Command] = []
        self.in_lane = {attempt.node for lane in state.lanes.values() for attempt in lane.attempts}
        self._errands = [id for id, lane in state.lanes.items() if lane.attempts[0].errand]
        self._slots = sum(lane.slots for lane in state.lanes.values())
        self._early = [id for id, lane in state.lanes.items() if lane.after]
        self.open = {id for id, node in state.nodes.items() if node.asked and node.asked.state == "TODO"}
        """The nodes that wait for a submission."""
        self.graph, self.tallies = Graph(), Tallies()
        self.startable: set[str] = set()
        self._heap: list[tuple[int, int, str]] = []
        self._places, self._order = count(), dict[str, int]()
        self._read_plan()
        self.link(state.nodes)

    def _read_plan(self) -> None:
        plan = self.state.plan
        self.sealing = sealings_of(plan)
        self.submitted = {
            id: list(ask.allow_hosts)
            for id, spec in plan.nodes.items()
            if spec.ask or spec.fallbacks
            for ask in spec.asks
        }

    def link(self, ids: Iterable[str]) -> None:
        """Bring the graph and the queue up to date with nodes that are new, or whose needs have changed."""
        nodes = self.state.nodes
        unfinished = [id for id in ids if nodes[id].state != "verified"]
        for id in unfinished:
            if id not in self.graph:
                self.graph.add(id, broken=nodes[id].state in BROKEN)
                self._order[id] = next(self._places)
        self._requeue(self.graph.set_needs({id: self._needs(id) for id in unfinished}))

    def relink(self, changed: list[str], gone: list[str], replaced: list[Node]) -> None:
        """Take in a bridge. `replaced` are the definitions that it changed or dropped."""
        specs = [*replaced, *map(self.spec, changed)]
        if any(spec.sealed or spec.asks for spec in specs):
            self._read_plan()
        for id in filter(self.graph.__contains__, gone):
            self._remove(id)
        self.link(changed)

    def in_order(self, ids: Iterable[str]) -> list[str]:
        return sorted(ids, key=self._order.__getitem__)

    def _needs(self, id: str) -> Iterable[str]:
        node = self.state.nodes[id]
        needs = self.spec(id).needs
        return (*needs, *(child_id(id, index) for index in range(node.items))) if node.items else needs

    def spec(self, id: str) -> Node:
        """A node's definition. The children of a `for_each` share their group's."""
        plan = self.state.plan
        if spec := plan.nodes.get(id):
            return spec
        if id == DONE_WHEN:
            return Node(post=plan.done_when, alternatives=plan.alternatives)
        return plan.nodes[split_id(id)[0]]

    def note(self, kind: str, node: str | None = None, at: float | None = None, /, **data: Any) -> None:
        self.state.seq += 1
        self.entries.append(Entry(self.state.seq, at or self.now, node, kind, data))

    def tell(self, id: str, state: ItemState, **data: Any) -> None:
        """Change what an agent sees of an `ask`. This is the answer to the submission that was being checked."""
        asked = self.state.nodes[id].asked
        assert asked
        if asked.corrector:
            data["corrector"] = asked.corrector
        if (asked.state == "TODO" or asked.corrector) and asked.submission:
            data["submission"] = asked.submission
        if state == "TODO":
            asked.failed, asked.submission = asked.submission, None
        asked.state = state
        (self.open.add if state == "TODO" else self.open.discard)(id)
        self.note("item", id, state=state, tries=asked.tries, **data)

    def close(self, id: str, state: ItemState) -> None:
        """An `ask` that is cut short by an abort stays as it was, since nobody gave up on it."""
        asked = self.state.nodes[id].asked
        if asked and asked.state != state and (state == "PASS" or self.state.status != "stopping"):
            self.tell(id, state)

    def move(self, id: str, to: State, at: float | None = None, /, **data: Any) -> None:
        """Change a node's state, then that of whatever depends on it, breadth first."""
        self.settle([id, *self._shift(id, to, at, data)], at)

    def settle(self, ids: Iterable[str], at: float | None = None) -> None:
        """Give each idle node the state that its needs call for, and pass the change on."""
        queue = deque(ids)
        while queue:
            id = queue.popleft()
            if (state := self.state.nodes[id].state) not in ("pending", "ready", "invalidated"):
                continue
            graph = self.graph
            due: State = "invalidated" if graph.broken_needs[id] else "pending" if graph.needs[id] else "ready"
            if state == due:
                continue
            if state == "ready" and (id in self.in_lane or self.state.nodes[id].held):
                continue  # A bridge put work ahead of a node that is under way. `release` settles it.
            if state == "invalidated" and due == "ready":
                queue += self._shift(id, "pending", at, {})
            queue += self._shift(id, due, at, {})

    def _shift(self, id: str, to: State, at: float | None, data: dict[str, Any]) -> list[str]:
        """Make one move from the table, and return the nodes whose counters it changed."""
        node = self.state.nodes[id]
        if (node.state, to) not in TRANSITIONS:
            raise IllegalTransition(f"{id} cannot become {to}: {node}")
        verified, broken = to == "verified", (to in BROKEN) - (node.state in BROKEN)
        node.state = to
        self.note(to, id, at, **data)
        if node.asked:
            self.close(id, "PASS" if verified else "DONE")
        self.offer(id)
        if verified:
            return self.in_order(self._remove(id))
        return self.in_order(self.graph.mark(id, broken=to in BROKEN)) if broken else []

    def _remove(self, id: str) -> list[str]:
        loose, after = list(self.graph.needs[id]), self.graph.remove(id)
        self.startable.discard(id)
        self._requeue(self.graph.rerank(loose) if loose else ())
        return after

    def _requeue(self, ids: Iterable[str]) -> None:
        for id in ids:
            if id in self.state.nodes:
                self.startable.discard(id)
                self.offer(id)

    def only_failures_left(self, id: str) -> bool:
        """Whether each of the node's needs is verified or broken."""
        return len(self.graph.needs[id]) == self.graph.broken_needs[id]

    def hold(self, id: str) -> None:
        self.state.nodes[id].held = True
        self.offer(id)

    def release(self, id: str) -> None:
        self.state.nodes[id].held = False
        self.settle([id])
        self.offer(id)

    def offer(self, id: str) -> None:
        """Put a node in the queue if it could start now, and take it out if not."""
        node = self.state.nodes[id]
        waits = node.state == "ready" or (node.state == "executing" and node.step in ("recheck", "deliver"))
        if not waits or node.held or id in self.in_lane or (self._early and self.is_awaited(id)):
            self.startable.discard(id)
        elif id not in self.startable:
            self.startable.add(id)
            mending = node.trouble and self.state.rules > 2  # Its repair does not queue behind its siblings.
            heapq.heappush(self._heap, (-self.graph.rank[id], -1 if mending else self._order[id], id))

    def first(self) -> str | None:
        """The startable node with the longest path still ahead of it."""
        while self._heap:
            rank, _, id = self._heap[0]
            if id in self.startable and -rank == self.graph.rank[id]:
                return id
            heapq.heappop(self._heap)
        return None

    def add(self, id: str) -> None:
        """Give a node its state. Call `link` when all are added."""
        node = self.state.nodes[id] = NodeState(step=self.first_step(id), number=self.state.dropped.pop(id, 1))
        node.origin = "proposer" if self.spec(id).proposed else "author"

    def first_step(self, id: str) -> Step:
        return "expand" if split_id(id)[1] is None and self.spec(id).for_each is not None else "act"

    def current(self, id: str) -> Node:
        """A node's definition, with the action that is now due."""
        trouble = self.state.nodes[id].trouble
        spec = self.spec(id)
        if trouble and trouble.action:
            if spec.proposed and trouble.origin != "proposer":  # What runs outside inherits nothing from a proposer.
                spec = spec.without({"with_", "env", "cwd"} if spec.replaceable else {"with_"})
            spec = spec.doing(trouble.action)
        if spec.tool is None:
            return spec
        effect = self.state.plan.tools[spec.tool.partition(".")[0]].effect or self.state.tools.get(spec.tool, "once")
        if "effect" in spec.model_fields_set:  # An author may vouch for a tool. A proposer may only be more careful.
            effect = max(effect, spec.effect, key=get_args(Effect).index) if self.by_proposer(id) else spec.effect
        return spec.model_copy(update={"effect": effect})

    def by_proposer(self, id: str) -> bool:
        """Whether a proposer wrote the action that is now due."""
        trouble = self.state.nodes[id].trouble
        return trouble.origin == "proposer" if trouble and trouble.action else self.spec(id).proposed

    def trial_of(self, id: str) -> tuple[str, Trial] | None:
        """The trial that this node's outcome decides, with the id of the node that it is to mend."""
        trials = self.state.trials
        return next(((key, t) for key, t in trials.items() if id == key or id in t.added), None) if trials else None

    def awaiting(self, id: str) -> list[Lane]:
        """The lanes that went out early, and wait for this node."""
        early = (self.state.lanes[lane] for lane in self._early)
        return [lane for lane in early if any(need == id for need, _ in lane.after)] if self._early else []

    def is_awaited(self, id: str) -> bool:
        """A lane waits for the node's next attempt. If that came back unstarted, it stays in until the lane is back."""
        return any((id, self.state.nodes[id].number) in lane.after for lane in self.awaiting(id))

    def errands(self) -> list[Errand]:
        """Those that are out."""
        return [errand for id in self._errands if (errand := self.state.lanes[id].attempts[0].errand)]

    def send(self, lane: Lane) -> None:
        self.state.lanes_made += 1
        lane.id = self.state.lanes_made
        lane.stop = self.state.status == "stopping" and not lane.cleanup
        self.state.lanes[lane.id] = lane
        self._slots += lane.slots
        self.commands.append(lane)
        if lane.after:
            self._early.append(lane.id)
        if lane.attempts[0].errand:
            self._errands.append(lane.id)

    def send_errand(
        self, owner: str, errand: Errand, goal: str, spec: Node | None = None, guard: Guard | None = None
    ) -> None:
        """`spec` is the node on whose behalf it goes, if it needs that node's checks or queue."""
        self.state.errands_made += 1
        spec = (spec or Node()).without(NOT_CARRIED | {"for_each"}).model_copy(update={"goal": goal})
        attempt = Attempt(owner, self.state.errands_made, "act", spec, True, guard, errand, sealing=self.sealing)
        self.send(Lane(0, [attempt], cleanup=self.state.status == "stopping"))

    def dismiss(self, errand: Errand) -> None:
        lane = next(lane for id in self._errands if (lane := self.state.lanes[id]).attempts[0].errand is errand)
        if not lane.dismissed:
            self.state.lanes[lane.id] = lane = replace(lane, dismissed=True)
            self.commands.append(lane)

    def receive(self, id: int) -> Lane | None:
        """None if the lane was sent twice, and has already come back."""
        if id in self._errands:
            self._errands.remove(id)
        if lane := self.state.lanes.pop(id, None):
            self._slots -= lane.slots
            if lane.after:
                self._early.remove(id)
                self._requeue(need for need, _ in lane.after if need in self.graph)
        return lane

    @property
    def free_slots(self) -> int:
        return self.state.plan.parallel - self._slots + len(self._errands)

    @property
    def time_left(self) -> float:
        deadline = self.state.plan.budget.deadline
        return math.inf if deadline is None else self.state.started + deadline - self.now

    def expand(self, group: str, items: int) -> None:
        """Give a `for_each` node its children, which it then waits for."""
        node = self.state.nodes[group]
        node.items, node.step = items, "gather"
        self.note("expanded", group, items=items)
        children = [child_id(group, index) for index in range(items)]
        for child in children:
            self.add(child)
        self.link([*children, group])
        self.settle([group, *children])
