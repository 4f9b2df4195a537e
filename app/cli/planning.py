"""The commands about plans: plan, check, schema and graph."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from replan.cli.options import (
    BaseUrl,
    Budgets,
    DoneWhen,
    Goal,
    Inputs,
    Json,
    Model,
    OptionalPlan,
    PlanFile,
    ProposerCommand,
    Workspace,
    Writes,
    pairs,
)
from replan.planner.errors import BadInput


def plan(
    file: OptionalPlan = None,
    goal: Goal = None,
    done_when: DoneWhen = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write it. By default, stdout.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    proposer: ProposerCommand = None,
    workspace: Workspace = None,
    inputs: Inputs = None,
    writes: Writes = None,
    budget: Budgets = None,
    json: Json = False,
) -> None:
    """Have a proposer write a checked plan for a goal. Nothing runs.

    PLAN, if given, has no nodes, and supplies tools and other settings. Exits 1 if no valid plan came.
    """
    import asyncio

    from replan.cli.goals import plan_from, workspace_of
    from replan.cli.output import print_json, say
    from replan.client.drafting import draft
    from replan.client.files import plan_text
    from replan.client.proposers import ProposerChoice
    from replan.views.units import count
    from replan.views.words import fact_text, indented

    asked = plan_from(file, goal, done_when, inputs, budget, writes)
    if asked.nodes:
        raise BadInput(f"{file} already has nodes")
    if out and (out.exists() or not out.parent.is_dir()):
        raise BadInput(
            f"--out {out} exists, and is never overwritten" if out.exists() else f"{out.parent} is no folder"
        )
    folder = workspace or (out.parent if out and not file else workspace_of(file, None))
    drafted = asyncio.run(draft(asked, folder, ProposerChoice(model, base_url, proposer), file))
    if json:
        print_json({"plan": drafted.plan and drafted.plan.written(), "facts": drafted.facts, "tokens": drafted.tokens})
    if not drafted.plan:
        say("\n".join(["No valid plan came.", *(indented(fact_text(fact), 4) for fact in drafted.facts)]), sys.stderr)
        raise Exit(1)
    if out:
        out.write_text(plan_text(drafted.plan, as_json=out.suffix == ".json"))
        say(f"{out}: {count(len(drafted.plan.nodes), 'node')}, {count(drafted.tokens, 'token')}", sys.stderr)
    elif not json:
        say(plan_text(drafted.plan, as_json=False).rstrip())


def check(file: PlanFile, inputs: Inputs = None, json: Json = False) -> None:
    """Report all of a plan's errors, with file and line. Nothing runs."""
    from replan.cli.output import print_json, say
    from replan.client.files import read_plan
    from replan.views.units import count

    plan = read_plan(file, pairs("--input", inputs))
    if json:
        print_json({"ok": True, "nodes": len(plan.nodes), "errors": []})
    else:
        say(f"{file}: ok, {count(len(plan.nodes), 'node')}")


def schema(json: Annotated[bool, Option("--json", hidden=True)] = True) -> None:
    """Print the JSON Schema of a plan, for editors and generators."""
    from replan.cli.output import print_json
    from replan.planner.plan.model import Plan

    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema"} | Plan.model_json_schema())


def graph(
    subject: Annotated[str, Argument(metavar="RUN|PLAN", help="The id of a run, or a plan file.")],
    format: Annotated[Literal["mermaid", "dot"], Option("--format", "-f", case_sensitive=False)] = "mermaid",
    inputs: Inputs = None,
    json: Json = False,
) -> None:
    """Draw a plan, or a run with its states, as Mermaid or DOT."""
    from replan.cli.output import print_json
    from replan.views import diagram
    from replan.views.model import NodeStatus

    if is_plan := Path(subject).is_file() or "/" in subject or subject.endswith((".yaml", ".yml", ".json")):
        from replan.client.files import read_plan

        plan = read_plan(Path(subject), pairs("--input", inputs))
        nodes = {id: NodeStatus(node.goal, list(node.needs)) for id, node in plan.nodes.items()}
        written = {id: node.written() for id, node in plan.nodes.items() if node.generate}
    else:
        from replan.activities.ledger.store import Ledger
        from replan.views.watched import WatchedRun

        with Ledger() as ledger:
            view = WatchedRun(ledger, ledger.run(subject))
            nodes, written = view.full(outputs=False).nodes, {} if json else view.written.definitions
    if json:
        listed = {id: {"goal": node.goal, "needs": node.needs, "state": node.state} for id, node in nodes.items()}
        print_json({"nodes": listed, "edges": [[need, id] for id, node in nodes.items() for need in node.needs]})
    else:
        print(
            {"mermaid": diagram.mermaid, "dot": diagram.dot}[format](nodes, not is_plan, diagram.search_labels(written))
        )
