"""Which proposer a run has. What can be refused without a call is refused before the run is created."""

import os
from dataclasses import dataclass
from typing import Any

from replan.activities.processes.control import Control
from replan.planner.errors import BadInput
from replan.planner.plan.model import Plan
from replan.planner.plan.selection import Voice


@dataclass(frozen=True)
class ProposerChoice:
    model: str | None = None
    base_url: str | None = None
    proposer: Any = None
    """A command, or an object in this program."""

    @property
    def object(self) -> Any:
        return None if isinstance(self.proposer, str) else self.proposer

    def settings(self, plan: Plan) -> dict[str, Any] | None:
        """As `Context.proposer` keeps them."""
        if self.model and self.proposer is not None:
            raise BadInput("give --model or --proposer, not both")
        if self.base_url and not self.model:
            raise BadInput("--base-url needs --model")
        self._check_selection(plan)
        if self.model:
            _check_model(self.model, self.base_url, plan)
            return {"model": self.model, "base_url": self.base_url}
        if isinstance(self.proposer, str):
            if not self.proposer.strip():
                raise BadInput("--proposer needs a command")
            return {"command": self.proposer, "cwd": os.getcwd()}
        if self.object is not None:
            from replan.activities.proposers.object import ObjectProposer

            ObjectProposer(self.object, Control())
            return {}
        if not plan.nodes:
            raise BadInput("a plan with no nodes needs --model or --proposer to write them")
        return None

    def _check_selection(self, plan: Plan) -> None:
        voices: set[Voice] = set()
        for id, node in plan.nodes.items():
            judges = node.judges.models if node.judges else ()
            voices.update(judges)
            for how in node.searches:
                voices.update(how.models)
                if not how.models and not self.model and self.proposer is None:
                    raise BadInput(f"node '{id}' is a `generate`, which needs --model or --proposer")
                own = (self.model, self.base_url, None if self.object else self.proposer)
                if not how.models and own in [(each.model, each.base_url, each.command) for each in judges]:
                    raise BadInput(
                        f"{self.model or self.proposer} writes the candidates of '{id}', so it cannot judge them"
                    )
        for voice in voices:
            if voice.model:
                _check_model(voice.model, voice.base_url, plan)


def _check_model(name: str, base_url: str | None, plan: Plan) -> None:
    from replan.activities.proposers.model import ModelProposer

    (model := ModelProposer(name, base_url, Control())).check()
    if plan.budget.usd is not None and model.price(1, 1) is None:
        raise BadInput(f"the price of {name} is not known, so budget.usd cannot hold; use budget.tokens")
