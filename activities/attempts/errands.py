"""Carrying out the errands: a proposer's sample, a candidate's checks, taking back a bridge, and a notice."""

import time
from functools import singledispatch

from replan.activities.attempts.record import Record
from replan.activities.processes.background import on_a_daemon_thread, result
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import ExpressionError, render_text
from replan.planner.run.messages import Draw, Notice, Outcome, TakeBack, Vet

_NOTICE_PAUSES = (1.0, 2.0)


@singledispatch
def run(errand: object, record: Record) -> Outcome:
    raise NotImplementedError(type(errand))


@run.register
def _draw(draw: Draw, record: Record) -> Outcome:
    from replan.activities.attempts.drawing import Drawing

    return Drawing(draw, record).go()


@run.register
def _vet(errand: Vet, record: Record) -> Outcome:
    from replan.activities.selection.vetting import vet

    return vet(errand, record)


@run.register
def _take_back(errand: TakeBack, record: Record) -> Outcome:
    from replan.activities.attempts.box import take_back

    facts = [fact for node, layer in errand.commits for fact in take_back(record.bench, node, layer, errand.to)]
    return record.finish("verified", facts)


@run.register
def _notify(notice: Notice, record: Record) -> Outcome:
    """A notice has no "started" receipt: after a crash, to send it twice is better than not at all."""
    from replan.activities.notify import send

    bench, where = record.bench, f"notify[{notice.target}]"
    while all(entry.data["id"] != notice.escalation for entry in bench.ledger.entries(bench.run, kinds=["escalated"])):
        bench.control.sleep(0.05)  # Its dossier is read from the history, which is written a moment later.
    title, markdown, text = bench.wording(notice.escalation)
    title += f" (and {notice.others:,} more in the inbox)" * bool(notice.others)
    try:
        url = render_text(bench.context.notify[notice.target], bench.lookup)
    except ExpressionError as error:
        return record.finish("failed", [Fact(where, "a URL", str(error))])
    patience = time.monotonic() + 10
    for pause in (0.0, *_NOTICE_PAUSES):
        bench.control.sleep(pause)
        why = result(on_a_daemon_thread(lambda: send(url, title, markdown, text)), bench.control, None)
        if why is None or time.monotonic() > patience:
            break
    return record.finish("failed", [Fact(where, "a delivered notice", why)]) if why else record.finish("verified")
