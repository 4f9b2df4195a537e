"""One attempt at a node, made safe to repeat by its receipt.

    pre -> commit "started" -> action -> commit "acted" -> post -> (a sandbox's changes go in) -> commit "finished"

A repeat reads the receipt first and goes on from where it says. "started" with no result is the one
place where the truth is not known, and there the node's `effect` decides.
"""

import json
import time
from collections.abc import Callable

from pydantic_core import to_json

from replan.activities.asks.gate import judge_submission
from replan.activities.attempts import errands
from replan.activities.attempts.actions import PERFORMERS, Acted, Died
from replan.activities.attempts.bench import NO_OUTPUT, Bench
from replan.activities.attempts.checks import evaluate
from replan.activities.attempts.record import EVIDENCE, OUTCOME, Record
from replan.activities.attempts.scope import Scope
from replan.activities.ledger.journal import Journal
from replan.activities.processes.control import Cancelled
from replan.activities.selection.sealing import evaluate_post
from replan.planner import limits
from replan.planner.errors import BadInput
from replan.planner.evidence import Evidence, Fact
from replan.planner.plan.expressions import ExpressionError, expression
from replan.planner.run.messages import Attempt, Outcome, Result, Step, child_id


def carry_out(
    bench: Bench, attempt: Attempt, on_begin: Callable[[float], None], journal: Journal | None, then: Attempt | None
) -> Outcome | None:
    """The attempt's outcome. None if the run was aborted before it started. `then` comes next in its lane."""
    key = attempt.node, attempt.number
    receipt = journal.read(*key) if journal else bench.ledger.receipt(bench.run, *key)
    if receipt and receipt.outcome:
        return OUTCOME.validate_json(receipt.outcome)
    if not receipt and bench.control.cancelled:
        return None
    record = Record(Scope(bench, attempt), receipt, on_begin)
    record.journal, record.is_followed = journal, bool(then and _begins_with_a_commit(then))
    try:
        return errands.run(attempt.errand, record) if attempt.errand else _Work(record).go()
    except Cancelled:
        return record.finish("cancelled")
    except Exception:
        if not bench.control.cancelled:  # Whatever is wrong with an attempt, its run can still be cancelled.
            raise
        return record.finish("cancelled")


def _begins_with_a_commit(attempt: Attempt) -> bool:
    spec = attempt.spec
    acts = spec.run or spec.call or spec.http or spec.tool
    return bool(acts) and attempt.step == "act" and not (spec.when or spec.pre or attempt.guard)


class _Work:
    def __init__(self, record: Record) -> None:
        self.record, self.receipt = record, record.receipt
        self.scope, self.bench, self.spec = record.scope, record.bench, record.scope.attempt.spec

    def go(self) -> Outcome:
        scope = self.scope
        if not (guard := scope.attempt.guard):
            return self._step()
        from replan.activities.attempts.box import open_box

        if isinstance(box := open_box(self.bench, scope.attempt.node, guard, scope.attempt.sealing), str):
            # Approval could not help a search: only a sandbox keeps its candidates apart.
            result: Result = "unknown" if self.spec.generate or self.spec.ask else "unboxed"
            wanted = "one that can start" + ", or `sandbox: false` for these checks" * bool(self.spec.ask)
            return self.record.finish(result, [Fact("the sandbox", wanted, box)])
        scope.sandbox = box
        outcome = self._step()
        if outcome.result != "unknown" and not outcome.changes:  # A commit's backups stay until `gc`.
            box.discard()
        return outcome

    def _step(self) -> Outcome:
        scope, receipt = self.scope, self.receipt
        if self.record.resumed:
            scope.evidence = EVIDENCE.validate_json(receipt.evidence)
            began = self.record.begin()
            if receipt.stage == "acted":
                scope.output = self.bench.decode(receipt.output)
                return self._commit() if scope.attempt.delivery else self._judge()
            if recovered := PERFORMERS[self.spec.kinds[0]](scope).recover(began):
                return self._after(recovered)
            scope.evidence, receipt.began = Evidence(), None
        try:
            return _STEPS[scope.attempt.step](self)
        except (ExpressionError, BadInput) as error:
            result: Result = "failed" if receipt.began and scope.attempt.step == "act" else "unmet"
            return self._end(result, [Fact(receipt.node, "a value for each expression", str(error))])

    def _act(self) -> Outcome:
        if self.spec.when and not self._wanted(self.spec.when):
            return self._skip()
        if self.spec.pre and (pre := evaluate(self.scope, "pre", self.spec.pre)).verdict != "pass":
            return self._end("unmet" if pre.verdict == "fail" else "unknown", pre.facts)
        self.bench.control.check()
        began = self.record.begin()
        if not (kinds := self.spec.kinds):
            return self._judge()
        if self.spec.generate or self.spec.ask:
            return self._open(began)
        performer = PERFORMERS[kinds[0]](self.scope)
        performer.prepare()
        self.record.save()
        asked = time.perf_counter()
        if isinstance(result := performer.perform(began), Acted) and result.seconds is not None:
            self.record.queued += time.perf_counter() - asked - result.seconds
        return self._after(result)

    def _open(self, began: float) -> Outcome:
        from replan.activities.asks import briefing as for_an_agent
        from replan.activities.selection import briefing as for_a_model

        brief_for = (for_an_agent if self.spec.ask else for_a_model).brief_for
        try:
            self.scope.evidence.brief = brief_for(self.scope, began).stored(self.bench)
        except (BadInput, OSError) as error:
            return self._end("unmet", [Fact(self.spec.kinds[0], "a brief that can be written", str(error))])
        return self._end("opened")

    def _deliver(self) -> Outcome:
        from replan.activities.selection.delivery import take_in

        delivery = self.scope.attempt.delivery
        assert delivery
        if delivery.data is None:
            facts = take_in(delivery, self.record)
            return self._end("failed", facts) if facts else self._commit()
        self.record.begin()
        facts = self.record.keep(self.bench.ledger.unpack(self.bench.run, delivery.data))
        return self._end("failed", facts) if facts else self._judge()

    def _after(self, result: Acted | Died) -> Outcome:
        box = self.scope.box
        if isinstance(result, Died):
            if self._may_run_again():
                return self._end("died", [result.fact])
            telling = () if result.runs_on or box else self.spec.happened
            happened = evaluate(self.scope, "happened", telling)
            if not telling or happened.verdict != "pass":
                return self._end("died" if happened.verdict == "fail" else "in_doubt", [result.fact, *happened.facts])
            self.scope.evidence.notes.append("the attempt died, and `happened` shows that it had its effect")
        elif facts := self.record.keep(result.output) + result.facts or (box.violations() if box else []):
            return self._end("failed", facts)
        if self.spec.post or self.spec.sealed:
            self._acted()
        elif not self.scope.sandbox:
            return self._end("verified")
        return self._judge()

    def _may_run_again(self) -> bool:
        box = self.scope.box
        harmless = self.spec.generate or (box and self.spec.run and not box.guard.settings.network)
        return self.spec.effect == "idempotent" or bool(harmless)

    def _acted(self) -> None:
        self.receipt.stage = "acted"
        self.record.save()

    def _judge(self) -> Outcome:
        if self.spec.ask:
            return self._end(*judge_submission(self.scope))
        box = self.scope.box
        if not (box and box.is_committing()):
            post = evaluate_post(self.scope)
            if box and box.guard.rehearsal:  # If a check cannot tell in here, it is asked again outside.
                return self._end("failed" if post.verdict == "fail" else "rehearsed", post.facts)
            if post.verdict != "pass":
                return self._end("failed" if post.verdict == "fail" else "unknown", post.facts)
        return self._commit()

    def _commit(self) -> Outcome:
        if box := self.scope.sandbox if self.spec.generate else self.scope.box:
            if not box.is_committing():
                box.note_changes(self.scope.evidence)
                self._acted()
            if conflicts := box.commit():  # A parallel node changed the same files, which is not the action's fault.
                self.scope.evidence.changes = None
                return self._end("died" if self._may_run_again() else "in_doubt", conflicts)
        return self._end("verified")

    def _end(self, result: Result, facts: list[Fact] | None = None) -> Outcome:
        """A node's output is its last receipt's. An undo, or a proposer's work that failed, must not replace it."""
        if self.scope.attempt.step == "undo" or (self.scope.box and result not in ("verified", "unknown")):
            earlier = self.record.earlier()
            self.receipt.output = earlier.output if earlier else None
        return self.record.finish(result, facts)

    def _carry_over(self, *without: str) -> None:
        """Start from the output and evidence of the attempt before."""
        if last := self.record.earlier():
            self.scope.evidence = EVIDENCE.validate_json(last.evidence)
            self.scope.evidence.checks = [check for check in self.scope.evidence.checks if check.stage not in without]
            self.receipt.output, self.scope.output = last.output, self.bench.decode(last.output)

    def _recheck(self) -> Outcome:
        """Judge the last attempt's work again, without doing it again."""
        self._carry_over("post", "sealed", "review")
        self.record.begin()
        return self._judge()

    def _undo(self) -> Outcome:
        self._carry_over()
        return self._act()

    def _expand(self) -> Outcome:
        when, source = self.spec.when, self.spec.for_each
        if when and all(path[0] != "item" for path in expression(when).paths) and not self._wanted(when):
            return self._skip()
        items = self.scope.value(source) if isinstance(source, str) else self.scope.data(source)
        facts = self.record.keep(items) if isinstance(items, list) else [Fact("for_each", "a list", items)]
        return self.record.finish("unmet", facts) if facts else self.record.finish("expanded", items=len(items))

    def _gather(self) -> Outcome:
        group = self.receipt.node
        count = len(self.bench.items(group))
        outputs, size = [], 0
        for index in range(count):
            output = self.bench.output(child_id(group, index))
            outputs.append(None if output is NO_OUTPUT else output)
            if (size := size + len(to_json(outputs[-1]))) > limits.OUTPUT_BYTES:
                break
        if size > limits.OUTPUT_BYTES or self.record.keep(outputs):
            self.scope.evidence.notes.append("the items' outputs together are too large for one output")
        self.record.begin()
        return self.record.finish("verified")

    def _wanted(self, when: str) -> bool:
        if not isinstance(wanted := self.scope.value(when), bool):
            raise ExpressionError(f"`when` must be true or false, and {when} is {json.dumps(wanted)}")
        return wanted

    def _skip(self) -> Outcome:
        self.scope.evidence.skipped = True
        self.scope.evidence.notes.append(f"skipped, since `when` is false: {self.spec.when}")
        self.record.keep(None)
        self.record.begin()
        return self.record.finish("verified")


_STEPS: dict[Step, Callable[[_Work], Outcome]] = {
    "act": _Work._act,
    "recheck": _Work._recheck,
    "expand": _Work._expand,
    "gather": _Work._gather,
    "undo": _Work._undo,
    "deliver": _Work._deliver,
}
