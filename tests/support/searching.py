"""A search on the real state machine, with a scripted generator and scripted checks."""

from dataclasses import dataclass

from replan.planner.plan.model import Plan
from replan.planner.run.messages import Need, Sample, Vetted
from support.simulation import Simulation


@dataclass
class Made:
    """A scripted candidate. Those with one `key` are duplicates; with none it is malformed."""

    key: str
    verdict: str = "fail"
    score: float | None = None
    tokens: int = 100
    progress: float = 0.0
    marks: tuple = (True, True, True)


class Searching(Simulation):
    def __init__(self, make, budget=None, parallel=16, node=None, **how):
        """`make` takes a sample's number and the candidates that it builds on."""
        self.make, self.made, self.vetted, self.judged = make, {}, [], []
        spec = {"goal": "g", "generate": how, "post": [{"expr": "output"}]} | (node or {})
        plan = {"nodes": {"a": spec}, "budget": {"replans": 0} | (budget or {}), "parallel": parallel}
        super().__init__(Plan.model_validate(plan), proposer=make)

    def draw(self, errand):
        want = errand.want
        self.requests.append(errand.request)
        if want.judge is not None:
            self.judged.append(want.sample)
            return Sample({"answers": [self.made[want.sample].marks[want.judge]]}, tokens=min(10, errand.tokens))
        made = self.make(want.sample, [self.made[parent] for parent in want.parents])
        if made.tokens > errand.tokens:  # As a model's worker does, before any call.
            return Sample(flaw="too dear", stop="tokens", need=Need(made.tokens))
        self.made[want.sample] = made
        return Sample({"output": made.key}, tokens=made.tokens, key=made.key, need=Need(made.tokens))

    def vet(self, errand):
        made = self.made[errand.candidate]
        self.vetted.append(errand.candidate)
        passes = made.verdict == "pass"
        return Vetted(
            "post", made.verdict, 1.0 if passes else made.progress, made.score if passes or errand.scores_any else None
        )

    def told(self, kind):
        return [entry.data for entry in self.history if entry.kind == kind]

    @property
    def chosen(self):
        last = self.told("chosen")[-1]
        return last["candidate"], last["why"]

    def fates(self):
        return {each["candidate"]: each["fate"] for each in self.told("candidate")}


class Quick(Searching):
    """For many runs in a row: the invariants are left to the other tests."""

    def _check(self):
        pass
