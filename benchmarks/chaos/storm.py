"""Keeping runs going and faults landing until there have been enough, then letting every run finish."""

import itertools
import json
import random
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

import replan
from benchmarks.chaos import effects, judge
from benchmarks.chaos.deployments import Answer, Commands, Peer, Pool, Target
from benchmarks.chaos.plans import Nodes
from replan.planner.errors import ReplanError
from support.cli import alive, until

_RETRY = {"retry": True}
STUCK_SECONDS = 120
"""How long the runs have to finish after the last fault."""


@dataclass(eq=False)
class Run:
    workspace: Path
    nodes: Nodes
    seen: set[tuple[str, float]] = field(default_factory=set)

    def verified(self) -> dict[str, float]:
        found = {each.node: each.at for each in replan.history(self.workspace.name) if each.kind == "verified"}
        self.seen |= found.items()
        return found


def _is_acting(line: judge.Line) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(line.pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)
    return False


class Storm:
    def __init__(
        self, deployment: Pool | Commands, folder: Path, plan: Callable[[random.Random], Nodes], seed: int, faults: int
    ) -> None:
        self._deployment, self._folder, self._plan, self._seed, self._wanted = deployment, folder, plan, seed, faults
        self._is_peer = isinstance(deployment, Peer)
        self._numbers, self._began = itertools.count(), time.time()
        self._runs: list[Run] = []
        self._open: dict[int, Run] = {}
        self._faults: list[str] = []
        self._errors: list[BaseException] = []
        self._over = False

    @property
    def _enough(self) -> bool:
        return len(self._faults) >= self._wanted

    def rage(self) -> dict[str, Any]:
        strikers = [self._thread(self._strike, target) for target in self._deployment.targets]
        users = [self._thread(self._use, slot) for slot in range(self._deployment.slots)]
        news, last = None, time.time()
        while any(each.is_alive() for each in users) and not self._errors and time.time() - last < STUCK_SECONDS:
            time.sleep(1)
            if news != (news := len(self._faults)):
                last = time.time()
            for run in () if self._is_peer else list(self._open.values()):
                with suppress(ReplanError, OSError):
                    run.verified()
        self._over = True
        for each in strikers:
            each.join()
        if self._errors:
            raise self._errors[0]
        return self._figures()

    def _thread(self, work: Callable[[Any], None], argument: object) -> threading.Thread:
        def guarded() -> None:
            try:
                work(argument)
            except Exception as error:
                self._errors.append(error)

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    def _is_under_way(self, where: str | None) -> bool:
        lines = (line for run in list(self._open.values()) for line in judge.unfinished(judge.read(run.workspace)))
        return any(where in (None, line.where) and _is_acting(line) for line in lines)

    def _strike(self, target: Target) -> None:
        draw, due = random.Random(f"{self._seed} {target.name}"), 0.0
        while not self._over:
            target.mend()
            time.sleep(0.05)
            if self._enough or not self._is_under_way(target.where()):
                continue
            # The gap runs from the first work after a fault, so that the next does not always hit a first step.
            due = due or time.time() + draw.uniform(0, 2 * target.gap)
            if time.time() >= due:
                (kind,) = draw.choices(list(target.faults), [weight for weight, _ in target.faults.values()])
                self._faults.append(kind)
                with (self._folder / "faults.log").open("a") as log:
                    print(time.time(), target.name, kind, file=log)
                target.faults[kind][1](draw)
                due = 0

    def _use(self, slot: int) -> None:
        while not self._enough:
            (workspace := self._folder / f"run{(number := next(self._numbers))}").mkdir()
            run = Run(workspace, self._plan(random.Random(f"{self._seed} plan {number}")))
            shutil.copy(effects.__file__, workspace)
            (workspace / "plan.json").write_text(json.dumps({"nodes": run.nodes}))
            self._runs.append(run)
            self._open[slot] = run
            while (step := self._next_step(run)) != "ended" and not self._over:
                self._deployment.drive(slot, workspace, step)
            del self._open[slot]

    def _next_step(self, run: Run) -> Answer | str | None:
        if self._is_peer:
            return "ended" if (run.workspace / "done").exists() else None
        with suppress(ReplanError, OSError):
            status = replan.status(run.workspace.name)
            if status.status in ("verified", "aborted"):
                return "ended"
            for each in status.escalations[:1]:
                return each.id, self._truth(run, each.node)
        return None

    def _truth(self, run: Run, node: str) -> dict[str, Any]:
        """A person waits until nothing of the node is running, and then goes by the outside log."""

        def lines() -> list[judge.Line]:
            return [line for line in judge.read(run.workspace) if line.node == node]

        self._deployment.await_sleepers()
        until(lambda: not any(alive(line.pid) for line in judge.unfinished(lines())), STUCK_SECONDS)
        had = {line.what for line in lines()}
        return {"accept": True} if "good" in had else {"run": effects.command("good", 0)} if "bad" in had else _RETRY

    def _figures(self) -> dict[str, Any]:
        counts, asked, breaches = Counter(runs=len(self._runs)), Counter(), []
        for run in self._runs:
            log, id = judge.read(run.workspace), run.workspace.name
            counts["actions"] += sum(line.what == "began" for line in log)
            pauses = (round(b.at - a.at) for a, b in itertools.pairwise(log))
            counts["longest stall"] = max([counts["longest stall"], *pauses])
            for node, times in judge.repeats(log).items():
                idempotent = run.nodes[node.partition("[")[0]].get("effect") == "idempotent"
                counts["idempotent effects repeated" if idempotent else "effects repeated"] += times
            if self._is_peer:
                counts["unfinished"] += {line.node for line in log if line.what == "good"} != run.nodes.keys()
                continue
            status = replan.status(id)
            claims = judge.Claims(status.status, run.verified(), run.seen, status.outputs)
            breaches += [f"{kind}: {id} {node}" for kind, node in judge.breaches(run.nodes, log, claims)]
            counts["nodes verified"] += len(claims.verified)
            for each in (each for each in replan.history(id) if each.kind == "escalated"):
                reason = each.data["reason"]
                planned = reason == "exhausted" and run.nodes[each.node.partition("[")[0]].get("goal") == "hopeless"
                asked["planned" if planned else reason] += 1
                if not planned and reason != "in_doubt":
                    print(id, each.node, reason, each.data["facts"], file=sys.stderr)
        faults = dict(sorted(Counter(self._faults).items()))
        figures = {"seconds": round(time.time() - self._began), "faults": len(self._faults), "by kind": faults}
        return figures | {"effects repeated": 0, **counts, "escalations": dict(asked), "breaches": breaches}
