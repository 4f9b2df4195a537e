"""Taking in the winner of a search. Its checks have run, so their verdicts come with it."""

from replan.activities.attempts.record import EVIDENCE, Record
from replan.activities.selection.briefing import Brief
from replan.activities.selection.requests import candidate_at
from replan.activities.selection.structure import files_of, put
from replan.planner.evidence import Fact
from replan.planner.run.messages import CANDIDATE, Delivery


def take_in(delivery: Delivery, record: Record) -> list[Fact]:
    """Make it the attempt's output, and put its files in the attempt's sandbox, ready for the commit."""
    scope, bench = record.scope, record.bench
    assert delivery.source
    brief, winner = Brief.load(bench, scope.attempt.node, delivery.opened), candidate_at(bench, delivery.source)
    opening = bench.ledger.receipt(bench.run, scope.attempt.node, delivery.opened)
    vetting = bench.ledger.receipt(bench.run, CANDIDATE, delivery.vet) if delivery.vet else None
    for earlier in (EVIDENCE.validate_json(receipt.evidence) for receipt in (opening, vetting) if receipt):
        scope.evidence.checks += earlier.checks
        scope.evidence.digests |= earlier.digests
        scope.evidence.notes += earlier.notes
    record.receipt.began = brief.began  # A file that has changed since is not the one that the winner was written for.
    record.begin()
    if scope.sandbox and (files := files_of(winner)):
        put(scope.sandbox, brief, files)
    return record.keep(winner.get("output"))
