"""The reading commands, each as a whole process, and the Python API's calls, in this one."""

from functools import partial

import replan
from benchmarks.interfaces.cases import RUN, Case, inside
from benchmarks.interfaces.timing import Rows, usually
from benchmarks.speed.commands import BARE
from benchmarks.speed.place import REPLAN, Place


def commands(case: Case, place: Place) -> Rows:
    yield "bare Python", place.timed(*BARE)
    given = {"RUN": RUN, "NODE": case.node, "PLAN": "plan.json"}
    for command in (
        *("runs", "inbox", "status RUN", "status RUN --json", "history RUN", "history RUN NODE", "logs RUN NODE"),
        *["dossier RUN"] * case.waits,
        *("export RUN", "graph RUN", "check PLAN", "gc --dry-run"),
    ):
        yield f"`{command}`", place.timed(REPLAN, *(given.get(word, word) for word in command.split()))


def api(case: Case, place: Place) -> Rows:
    calls = {
        "runs()": replan.runs,
        "inbox()": replan.inbox,
        "status(RUN)": partial(replan.status, RUN),
        "history(RUN)": partial(replan.history, RUN),
        "history(RUN, NODE)": partial(replan.history, RUN, case.node),
        **({"dossier(RUN)": partial(replan.dossier, RUN)} if case.waits else {}),
        "export(RUN)": lambda: list(replan.export(RUN)),
        "preview_fork(RUN, NODE)": partial(replan.preview_fork, RUN, case.node),
        "Plan.load(PLAN)": partial(replan.Plan.load, place.folder / "plan.json"),
    }
    with inside(place):
        for name, call in calls.items():
            yield f"`{name}`", usually(call)
