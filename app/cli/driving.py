"""The commands that drive a run: run, resume, resolve and cancel."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from replan.cli.options import (
    BaseUrl,
    Budgets,
    Detach,
    DoneWhen,
    Goal,
    Inputs,
    Json,
    Model,
    Note,
    OptionalPlan,
    ProposerCommand,
    Quiet,
    RunId,
    Undo,
    Wait,
    Workspace,
    Writes,
    pairs,
)
from replan.planner.errors import BadInput


def _head_start() -> None:
    from replan.workflows.embedded.launch import head_start

    head_start()


def run(
    file: OptionalPlan = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Name the run, or join the run of this name.")] = None,
    inputs: Inputs = None,
    workspace: Workspace = None,
    model: Model = None,
    base_url: BaseUrl = None,
    proposer: ProposerCommand = None,
    goal: Goal = None,
    done_when: DoneWhen = None,
    writes: Writes = None,
    budget: Budgets = None,
    workers: Annotated[
        bool | None,
        Option("--workers/--no-workers", help="Hand it to `replan worker`, or not. By default, if there are any."),
    ] = None,
    wait: Wait = False,
    detach: Detach = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Run a plan, or have a proposer plan for a goal and run that.

    Exits 0 verified, 1 aborted, 2 bad input, 3 waiting for a person, 130 interrupted.
    """
    from replan.cli.goals import plan_from, workspace_of

    plan = plan_from(file, goal, done_when, inputs, budget, writes)
    _head_start()

    from replan.activities.ledger.store import Ledger
    from replan.cli.session import attend
    from replan.client.create import create
    from replan.client.proposers import ProposerChoice

    choice, modules = ProposerChoice(model, base_url, proposer), workspace_of(file, None)
    with Ledger() as ledger:
        created = create(ledger, plan, id, workspace or modules, modules, file=file, choice=choice, workers=workers).run
        del plan  # The workflow holds its own copy, and a large one is worth freeing.
        raise Exit(attend(ledger, created, wait=wait, detach=detach, quiet=quiet, json=json))


def resume(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="By default, the newest interrupted run.")] = None,
    wait: Wait = False,
    linger: Annotated[
        float, Option(metavar="SECONDS", min=0, help="As --wait, until it has been quiet this long.")
    ] = 0,
    restored: Annotated[
        bool, Option("--restored", help="The ledger is a copy, and the run did not go on in the original.")
    ] = False,
    detach: Detach = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Go on with a run after a crash or Ctrl-C."""
    _head_start()

    from replan.activities.ledger import restores
    from replan.activities.ledger.store import Ledger
    from replan.cli.session import attend
    from replan.views.summary import summaries

    with Ledger() as ledger:
        if run is None:
            known = summaries(ledger)
            order = ("interrupted", "running", "waiting")
            run = next((each.id for standing in order for each in known if each.status == standing), None)
        if run is None:
            raise BadInput("there is no run to resume")
        if restored:
            restores.vouch(ledger, ledger.run(run))
        raise Exit(attend(ledger, ledger.run(run), wait=wait or linger, detach=detach, quiet=quiet, json=json))


def resolve(
    id: RunId,
    escalation: Annotated[str, Argument(metavar="ESCALATION", help="Its id, as `replan inbox` shows it.")],
    retry: Annotated[bool, Option("--retry", help="Try again. After a review, only the checks run.")] = False,
    run: Annotated[str | None, Option(metavar="CMD", help="Run this instead; the node's checks judge it.")] = None,
    bridge: Annotated[Path | None, Option(metavar="FILE", help="Apply this patch to the plan.")] = None,
    accept: Annotated[bool, Option("--accept", help="Override the checks. It is recorded as such.")] = False,
    approve: Annotated[bool, Option("--approve", help="Let the held node or bridge go ahead.")] = False,
    reject: Annotated[bool, Option("--reject", help="Refuse the held node or bridge.")] = False,
    budget: Budgets = None,
    abort: Annotated[bool, Option("--abort", help="End the run.")] = False,
    undo: Undo = False,
    note: Note = None,
    wait: Wait = False,
    detach: Detach = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Answer an escalation, then go on with the run."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.session import attend
    from replan.client.answers import make_answer
    from replan.client.files import read_bridge

    flags = {"retry": retry, "accept": accept, "approve": approve, "reject": reject, "abort": abort, "undo": undo}
    patch = read_bridge(bridge) if bridge else None
    answer = make_answer(escalation, run=run, bridge=patch, budget=pairs("--budget", budget), note=note, **flags)
    with Ledger() as ledger:
        raise Exit(attend(ledger, ledger.run(id), answer, wait=wait, detach=detach, quiet=quiet, json=json))


def cancel(run: RunId, undo: Undo = False, note: Note = None, json: Json = False) -> None:
    """Abort a run, and end every command that it has running."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.session import ABORTED, attend
    from replan.client.answers import make_answer

    with Ledger() as ledger:
        code = attend(
            ledger, ledger.run(run), make_answer(None, abort=True, note=note, undo=undo), quiet=not undo, json=json
        )
    raise Exit(0 if code == ABORTED else code)
