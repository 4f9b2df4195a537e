"""What the operator decided when starting the server. No tool can change it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from replan.activities.sandbox.files import real, within
from replan.client.proposers import ProposerChoice
from replan.planner.errors import BadInput
from replan.planner.plan.model import Node, Plan


@dataclass(frozen=True)
class Settings:
    workspace: Path
    trusts_plans: bool
    choice: ProposerChoice
    quests: tuple[str, ...]
    """If there are any, the server shows nothing else and takes no plan."""

    @classmethod
    def checked(
        cls,
        workspace: Path | None,
        trusts_plans: bool,
        model: str | None,
        base_url: str | None,
        proposer: str | None,
        quests: Sequence[str],
    ) -> Self:
        settings = cls(real(workspace or "."), trusts_plans, ProposerChoice(model, base_url, proposer), tuple(quests))
        if quests and (workspace or trusts_plans or settings.has_proposer):
            raise BadInput("with --quest the server takes no plans, so it takes no other option")
        if not settings.workspace.is_dir():
            raise BadInput(f"the workspace {workspace} is not a folder")
        if settings.has_proposer:
            settings.choice.settings(Plan(nodes={"any": Node()}))
        if proposer and not trusts_plans and settings._holds_program(proposer):
            raise BadInput(
                "--proposer runs with no sandbox, and the agent could put code in its way; "
                "keep its script, and the folder that the server starts in, outside --workspace"
            )
        if quests:
            from replan.activities.ledger.store import Ledger
            from replan.quests.desk import Desk

            with Ledger() as ledger:
                for id in quests:
                    Desk(ledger, id).status()
        return settings

    @property
    def has_proposer(self) -> bool:
        return self.choice != ProposerChoice()

    def _holds_program(self, command: str) -> bool:
        from replan.planner.scrutiny.scripts import named_files

        scripts = (path for path, is_code in named_files(command, "") if is_code)
        return any(within(real(path), [self.workspace]) for path in (".", *scripts))
