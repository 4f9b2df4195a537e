"""The JSON API. Each docstring becomes the description of its operation."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from replan.activities.ledger import reading
from replan.activities.ledger.store import Ledger
from replan.console import models, nodes, runs, searches
from replan.console.cases import bare_case, case
from replan.console.models import Page, page_of
from replan.console.steering import Steering
from replan.views import summary
from replan.views.model import Escalation
from replan.views.watchlist import Watchlist
from replan.views.words import printable

Number = Annotated[int, Query(ge=1)]
MaybeNumber = Annotated[int | None, Query(ge=1)]


class _Printable(JSONResponse):
    """Control and direction characters are spelt out, so that no text can hide or reorder what a person approves."""

    def render(self, content: Any) -> bytes:
        return super().render(_spelt_out(content))


def _spelt_out(value: Any) -> Any:
    match value:
        case str():
            return printable(value)
        case list():
            return list(map(_spelt_out, value))
        case dict():
            return {printable(key): _spelt_out(item) for key, item in value.items()}
    return value


def routes(ledger: Ledger) -> APIRouter:
    watched, steering = Watchlist(ledger), Steering(ledger)
    api = APIRouter(
        prefix="/api",
        default_response_class=_Printable,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the description only: the guard checks it.
        responses={"default": {"model": models.Refusal, "description": "Refused, or the engine failed."}},
    )

    @api.get("/runs")
    def list_runs(page: Number = 1, search: str = "") -> Page[models.RunRow]:
        """The runs that have this text in their id or goal: those that have not ended first, then the newest."""
        return runs.rows(ledger, page, search)

    @api.get("/inbox")
    def inbox(page: Number = 1, size: Annotated[int, Query(ge=1, le=20)] = 10) -> Page[models.Case]:
        """What waits for a person in every run, oldest first."""

        def show(escalation: Escalation) -> models.Case:
            try:
                with watched.open(escalation.run) as view:
                    return case(view, escalation)
            except Exception as error:
                return bare_case(escalation, error)

        return page_of(summary.waiting(ledger), page, size, show)

    @api.get("/inbox/count")
    def count_inbox() -> int:
        """How many escalations are open in every run."""
        return sum(reading.open_counts(ledger).values())

    @api.get("/runs/{run}")
    def read_run(run: str) -> models.Run:
        """A run's standing, the tally of its nodes, and its budgets."""
        with watched.open(run) as view:
            return runs.overview(view)

    @api.get("/runs/{run}/graph")
    def read_graph(
        run: str, page: MaybeNumber = None, around: str | None = None, near: bool = False
    ) -> Page[models.Box]:
        """A page of the graph, with each `for_each` as one node. By default, the page of `around` or of the trouble.

        With `near`, a graph of several pages gives `around` with its nearest ancestors and descendants instead.
        """
        with watched.open(run) as view:
            return nodes.boxes(view, page, around, near)

    @api.get("/runs/{run}/nodes")
    def list_nodes(run: str, page: Number = 1, label: str | None = None, search: str = "") -> Page[models.NodeRow]:
        """The nodes, items of `for_each` included, that have this label and this text in their id or goal."""
        with watched.open(run) as view:
            return nodes.rows(view, page, label, search)

    @api.get("/runs/{run}/node")  # A node's id may hold a slash, so it cannot be part of the path.
    def read_node(run: str, node: str) -> models.Node:
        """A node's six-tuple, facts, history and open escalations."""
        with watched.open(run) as view:
            return nodes.in_full(view, node)

    @api.get("/runs/{run}/searches")
    def read_searches(run: str, node: str, page: MaybeNumber = None) -> Page[models.Funnel]:
        """A node's searches, one to a page, oldest first. By default the open one, or else its last `generate`."""
        with watched.open(run) as view:
            return searches.funnels(view, node, page)

    @api.get("/runs/{run}/candidate")
    def read_candidate(run: str, node: str, search: Number, index: int) -> models.Candidate:
        """A candidate's parents, verdicts, marks and difference. `search` is the number of its search's page."""
        with watched.open(run) as view:
            return searches.candidate(view, node, search, index)

    @api.get("/runs/{run}/output")
    def read_output(run: str, node: str) -> models.Excerpt:
        """The first 64 KB of a node's output, as JSON text."""
        with watched.open(run) as view:
            return nodes.output(view, node)

    @api.get("/runs/{run}/logs")
    def read_logs(run: str, node: str, attempt: MaybeNumber = None) -> models.Logs:
        """The last 64 KB of each log of an attempt. By default, of the last attempt that printed anything."""
        with watched.open(run) as view:
            return nodes.logs(view, node, attempt)

    @api.get("/runs/{run}/timeline")
    def read_timeline(run: str, page: MaybeNumber = None, around: str | None = None) -> models.Timeline:
        """When each node's attempts began and ended. By default, the page of `around`, or the first."""
        with watched.open(run) as view:
            return runs.timeline(view, page, around)

    @api.get("/runs/{run}/history")
    def read_history(run: str, page: Number = 1, routine: bool = False) -> Page[models.Line]:
        """What happened, newest first. `routine` adds every ordinary change of state."""
        with watched.open(run) as view:
            return runs.history(view, page, routine)

    @api.get("/runs/{run}/revisions")
    def read_revisions(run: str, page: Number = 1) -> Page[models.Change]:
        """Each node that a bridge added, changed or dropped, before and after."""
        with watched.open(run) as view:
            return page_of(view.written.edits, page, 25, runs.change)

    @api.get("/runs/{run}/quarantine")
    def read_quarantine(run: str, page: Number = 1) -> Page[models.Quarantined]:
        """The actions that failed, which a proposer may not offer again."""
        with watched.open(run) as view:
            return page_of(view.quarantine, page, 50, runs.quarantined)

    @api.post("/runs/{run}/escalations/{escalation}/answer")
    def answer(run: str, escalation: str, reply: models.Reply) -> models.Result:
        """Give an escalation its one answer, then drive the run on in the background."""
        return steering.answer(run, escalation, reply)

    @api.post("/runs/{run}/cancel")
    def cancel(run: str, stop: models.Stop) -> models.Result:
        """Abort a run, and end every command that it has running."""
        return steering.answer(run, None, models.Reply(choice="abort", **dict(stop)))

    @api.post("/runs/{run}/resume")
    def resume(run: str) -> models.Result:
        """Drive an interrupted run on in the background."""
        return steering.resume(run)

    return api
