"""The command that compares strategies: eval."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from replan.cli.options import BaseUrl, Budgets, Json, Quiet, pairs
from replan.planner.errors import BadInput
from replan.views.units import count

if TYPE_CHECKING:
    from replan.evals.evaluation import Evaluation
    from replan.evals.trials import Trial

_USUAL = ("single", "best_of_n", "feedback", "auto")
_INCOMPLETE = 70
_AGAIN = "Run the same command again to go on; finished trials are kept."


def eval(
    suite: Annotated[Path, Argument(metavar="SUITE", help="A suite of tasks, or a folder with a suite.yaml.")],
    model: Annotated[str | None, Option("--model", metavar="PROVIDER:NAME", help="The model that writes.")] = None,
    base_url: BaseUrl = None,
    proposer: Annotated[str | None, Option(metavar="CMD", help="A program that writes, in a model's place.")] = None,
    strategy: Annotated[
        list[str] | None, Option(metavar="NAME[:K=V,...]", help=f"Repeatable. By default {', '.join(_USUAL)}.")
    ] = None,
    budget: Budgets = None,
    repeats: Annotated[int, Option(min=1, max=1000, metavar="K", help="Trials of each strategy on each task.")] = 1,
    task: Annotated[list[str] | None, Option(metavar="NAME", help="Only this task. Repeatable.")] = None,
    parallel: Annotated[int, Option(min=1, max=64, metavar="N", help="Trials at once.")] = 1,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the runs, report.json and pareto.svg here.")] = None,
    chart: Annotated[Path | None, Option(metavar="FILE", help="Write the Pareto chart, as SVG.")] = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Compare strategies on a suite of tasks, each trial under the same budget.

    Exits 0 complete, 2 bad input, 70 if trials had errors, 130 interrupted.
    """
    from pydantic_core import to_json

    from replan.activities.sandbox.files import remove
    from replan.cli import output
    from replan.client.proposers import ProposerChoice
    from replan.evals import text
    from replan.evals.chart import chart as drawn
    from replan.evals.evaluation import Evaluation
    from replan.evals.report import report_on
    from replan.evals.suite import budget_from, read_suite, strategy_from
    from replan.views.words import one_line

    file = suite / "suite.yaml" if suite.is_dir() else suite
    evaluation = Evaluation(
        file,
        read_suite(file, task or ()),
        {each: strategy_from(each) for each in strategy or _USUAL},
        budget_from(pairs("--budget", budget)),
        repeats,
        ProposerChoice(model, base_url, proposer),
    )
    evaluation.check()
    if chart and (chart.suffix.lower() != ".svg" or chart.is_dir() or not chart.parent.is_dir()):
        raise BadInput(f"--chart takes a file that ends in .svg, in a folder that exists; got {chart}")
    folder = (out or evaluation.own_folder()).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot use {folder} as a folder: {error.strerror}") from None

    report = report_on(evaluation, _attend(evaluation, folder, parallel, quiet))
    for path in filter(None, (chart, out and out / "pareto.svg")):
        path.write_text(drawn(report), encoding="utf-8")
    if out:
        (out / "report.json").write_bytes(to_json(report, indent=1))
    if json:
        output.print_json(report)
    else:
        output.say(text.heading(report) + "\n")
        output.print_table(text.rows(report))
        output.say("\n".join(["", *map(one_line, text.notes(report))]))
    sys.stdout.flush()
    if report.errors:
        output.say(f"error: {count(report.errors, 'trial')} had an error. {_AGAIN}", sys.stderr)
        raise Exit(_INCOMPLETE)
    if not out:
        remove(folder)


def _attend(evaluation: "Evaluation", folder: Path, parallel: int, quiet: bool) -> "list[Trial]":
    import asyncio
    import logging
    from itertools import count

    from loguru import logger

    from replan.cli.output import say
    from replan.cli.session import INTERRUPTED, until_signalled
    from replan.evals.text import progress_line

    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    logger.remove()
    done = count(1)

    def tell(trial: "Trial") -> None:
        if not quiet:
            say(f"[{next(done)}/{evaluation.size}] {progress_line(trial)}", sys.stderr)

    try:
        return asyncio.run(until_signalled(evaluation.carry_out(folder, parallel, tell), _AGAIN))
    except (KeyboardInterrupt, asyncio.CancelledError):
        say(f"Interrupted. {_AGAIN}", sys.stderr)
        raise Exit(INTERRUPTED) from None


COMMANDS: tuple[Callable[..., None], ...] = (eval,)
