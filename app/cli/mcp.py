"""The command that serves agents over MCP."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Option

from replan.cli.options import BaseUrl, Model, ProposerCommand


def mcp(
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="Where the agent's plans run. By default, this folder.")
    ] = None,
    trust_plans: Annotated[
        bool, Option("--trust-plans", help="Run its plans as your own: with every key, and no sandbox.")
    ] = False,
    model: Model = None,
    base_url: BaseUrl = None,
    proposer: ProposerCommand = None,
    quest: Annotated[
        list[str] | None, Option(metavar="ID", help="Serve only this quest, and no plans. Repeatable.")
    ] = None,
) -> None:
    """Serve quests, plans and runs to an agent, as an MCP server on stdio."""
    from replan.mcp.server import serve
    from replan.mcp.settings import Settings

    settings = Settings.checked(workspace, trust_plans, model, base_url, proposer, quest or ())
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save, and a read of stdin cannot be cancelled.
    serve(settings)
