"""What an `ask` node asks, and the gate file that makes a quest of one."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from replan.planner.plan.values import Data, Duration, Many, Model, Text


def _host(entry: str) -> str:
    if not re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?|[0-9A-Fa-f:.]+", entry):
        raise ValueError(f"'{entry}' is not HOST or HOST:PORT")
    return entry


class Question(Model):
    prompt: Annotated[Text, Field(min_length=1)]
    """What the agent is to do."""
    example: Data = None
    """An answer of the right shape."""
    tries: Annotated[int, Field(ge=1)] = 3
    """How many submissions may fail."""
    lease: Duration = 600
    """How long an item stays with an agent that has gone quiet."""
    allow_hosts: Many[Annotated[Text, AfterValidator(_host)]] = ()
    """The private hosts that a submitted URL may lead to, as HOST or HOST:PORT."""


class Ask(Question):
    """An outside agent or a person submits the answer, which becomes the node's output."""

    sandbox: bool | None = None
    """Run the checks in the sandbox. By default they are, if a command or a function is given the submission."""
    final: bool = False
    """Once it has left the agents it never comes back, and a failure does not climb the ladder."""
    hide: Many[Text] = ()
    """The keys of `item` that the agent is not shown."""
    fixed: SkipJsonSchema[dict[str, str]] = Field(default_factory=dict)
    """Set by `quest scan`: the digest of the files that each glob named."""
