"""A run's state with the indexes that make each move cost the node's degree, not the plan's size.

Everything here but `state` is derived from it, and is built again when a state is loaded.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import networkx as nx

from replan.planner.plan.model import Node
from replan.planner.plan.tools import Effect
from replan.planner.proposing.sealing import sealing_of
from replan.planner.run.messages import (
    DONE_WHEN,
    Attempt,
    Command,
    Entry,
    Errand,
    Guard,
    Lane,
    Step,
    child_id,
    split_id,
)
from replan.planner.run.state import NodeState, RunState, Trial
from replan.planner.run.states import BROKEN, TRANSITIONS, IllegalTransition, State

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
        self.index()

    def index(self) -> None:
        """Derive the graph of unfinished work, its counters and the queue from the state."""
        nodes = self.state.nodes
        self.sealing = sealing_of(self.state.plan)
        self.graph: nx.DiGraph[str] = nx.DiGraph()
        """An edge goes from a need to the node that has it."""
        self.graph.add_nodes_from(id for id, node in nodes.items() if node.state != "verified")
        self.graph.add_edges_from([(need, id) for id in self.graph for need in self._needs(id) if need in self.graph])
        if DONE_WHEN in self.graph:
            last = [id for id, after in self.graph.adjacency() if not after and id != DONE_WHEN]
            self.graph.add_edges_from((id, DONE_WHEN) for id in last)
        self.unverified = len(self.graph)
        self.unmet = dict(self.graph.in_degree)
        """How many of each node's needs are not verified."""
        self._broken = {id: sum(nodes[n].state in BROKEN for n in self.graph.pred[id]) for id in self.graph}
        self.rank: dict[str, int] = {}
        """The number of nodes on the longest path that starts at each node."""
        for id in reversed(list(nx.topological_sort(self.graph))):
            self.rank[id] = 1 + max((self.rank[after] for after in self.graph[id]), default=0)
        self._order = {id: index for index, id in enumerate(nodes)}
        self._heap: list[tuple[int, int, str]] = []
        self.startable: set[str] = set()
        for id in self.graph:
            self.offer(id)

    def _needs(self, id: str) -> Iterable[str]:
        node = self.state.nodes[id]
        return *self.spec(id).needs, *(child_id(id, index) for index in range(node.items))

    def spec(self, id: str) -> Node:
        """A node's definition. The children of a `for_each` share their group's."""
        plan = self.state.plan
        if id == DONE_WHEN:
            return Node(post=plan.done_when, alternatives=plan.alternatives)
        return plan.nodes[split_id(id)[0]]

    def note(self, kind: str, node: str | None = None, at: float | None = None, /, **data: Any) -> None:
        self.state.seq += 1
        self.entries.append(Entry(self.state.seq, at or self.now, node, kind, data))

    def move(self, id: str, to: State, at: float | None = None, /, **data: Any) -> None:
        """Change a node's state, then that of whatever depends on it, breadth first."""
        self.settle([id, *self._shift(id, to, at, data)], at)

    def settle(self, ids: Iterable[str], at: float | None = None) -> None:
        """Give each idle node the state that its needs call for, and pass the change on."""
        queue = deque(ids)
        while queue:
            id = queue.popleft()
            state = self.state.nodes[id].state
            due: State = "invalidated" if self._broken[id] else "pending" if self.unmet[id] else "ready"
            if state == due or state not in ("pending", "ready", "invalidated"):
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
        self.offer(id)
        if not verified and not broken:
            return []
        self.unverified -= verified
        after = list(self.graph[id])
        for other in after:
            self.unmet[other] -= verified
            self._broken[other] += broken
        return after

    def only_failures_left(self, id: str) -> bool:
        """Whether each of the node's needs is verified or broken."""
        return self.unmet[id] == self._broken[id]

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
        if not waits or node.held or id in self.in_lane:
            self.startable.discard(id)
        elif id not in self.startable:
            self.startable.add(id)
            heapq.heappush(self._heap, (-self.rank[id], self._order[id], id))

    def first(self) -> str | None:
        """The startable node with the longest path still ahead of it."""
        while self._heap and self._heap[0][2] not in self.startable:
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def add(self, id: str) -> None:
        """Give a node its state. Call `index` when all are added."""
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
        return next(((key, t) for key, t in self.state.trials.items() if id == key or id in t.added), None)

    def errands(self) -> list[Errand]:
        """Those that are out."""
        return [errand for id in self._errands if (errand := self.state.lanes[id].attempts[0].errand)]

    def send(self, lane: Lane) -> None:
        self.state.lanes_made += 1
        lane.id = self.state.lanes_made
        lane.stop = self.state.status == "stopping" and not lane.cleanup
        self.state.lanes[lane.id] = lane
        self.commands.append(lane)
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
        return self.state.lanes.pop(id, None)

    @property
    def free_slots(self) -> int:
        return self.state.plan.parallel - len(self.state.lanes) + len(self._errands)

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
            self.graph.add_edge(child, group)
            self.unmet[child] = self._broken[child] = 0
            self.rank[child] = self.rank[group] + 1
            self._order[child] = len(self._order)
        self.unmet[group] += items
        self.unverified += items
        self.settle([group, *children])
