"""How a `generate` node draws its candidates, and who ranks them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from replan.planner.plan.values import CommandLine, Count, Data, Duration, Function, Many, Model, Text, Variable

Strategy = Literal["auto", "single", "best_of_n", "feedback", "vote", "beam", "mcts", "graph"]
_Few = Annotated[int, Field(ge=1, le=256)]


def short_for(key: str, whole: Any) -> BeforeValidator:
    """Lets a mapping be written as the value of its main key."""

    def spelt_out(value: Any) -> Any:
        if callable(value):
            return {"call": value}
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(spelt_out, json_schema_input_type=whole | str)


class _Voice(Model):
    """A model besides the run's own, or a program that stands for one."""

    model: Text | None = None
    """PROVIDER:NAME, or with `base_url` the name that the server knows."""
    base_url: Text | None = None
    command: Text | None = None
    """A program with the protocol of --proposer. It starts in the workspace."""

    @model_validator(mode="after")
    def _one(self) -> Self:
        if bool(self.model) == bool(self.command) or (self.base_url and not self.model):
            raise ValueError("give `model`, with `base_url` if it has one, or else `command`")
        return self


Voice = Annotated[_Voice, short_for("model", _Voice)]


class Generate(Model):
    """A model writes files or an answer. Several candidates are drawn, and the node's checks choose."""

    prompt: Text | None = None
    """What to write. By default, the node's goal."""
    context: Many[Text] | None = None
    """Files, folders and globs that the model is shown. By default, the files that `writes` names."""
    writes: Many[Text] = ()
    """Files, folders and globs that a candidate may write. With none, a candidate is an answer."""
    strategy: Strategy = "auto"
    n: _Few = 4
    """How many candidates are drawn side by side."""
    rounds: _Few = 3
    """The longest line of candidates in which each revises the one before."""
    keep: _Few = 2
    """How many candidates `beam` and `graph` build on in each round."""
    explore: Annotated[float, Field(ge=0)] = 1.4
    """How much `mcts` favours what it has tried least."""
    temperature: Many[Annotated[float, Field(ge=0, le=2)]] = ()
    """For each candidate in turn. By default the first has 0, and the others from 0.6 to 1."""
    hints: Many[Text] | None = None
    """For each fresh candidate after the first, in turn."""
    models: Many[Voice] = ()
    """For each candidate in turn. By default, the run's proposer."""
    thinking: Literal["minimal", "low", "medium", "high"] | bool | None = None
    """The reasoning budget, for a model that has one."""
    reply_tokens: Annotated[int, Field(ge=32)] | None = None
    """The longest reply. By default it goes by the size of the files."""
    tokens: Count | None = None
    """A ceiling for one search, within the run's."""
    target: float | None = None
    """Search on until a passing candidate has this `score`."""
    window: _Few = 8
    min_gain: Annotated[float, Field(ge=0)] = 0.0
    """Stop once the last `window` candidates have gained no more than this for each 1,000 tokens."""

    @model_validator(mode="before")
    @classmethod
    def _misplaced(cls, value: Any) -> Any:
        for key in ("post", "sealed", "score", "judges") if isinstance(value, dict) else ():
            if key in value:
                raise ValueError(f"`{key}` is a key of the node; write it beside `generate`")
        return value


class _Score(Model):
    """A command that prints a number last, or a function that returns one. Higher is better."""

    cmd: CommandLine | None = None
    call: Function | None = None
    with_: dict[str, Data] | None = Field(default=None, alias="with")
    env: dict[Variable, Text] | None = None
    timeout: Duration | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if bool(self.cmd) == bool(self.call):
            raise ValueError("give `cmd` or `call`")
        return self


Score = Annotated[_Score, short_for("cmd", _Score)]


class Judges(Model):
    """Models that answer narrow questions about work that has passed. They rank it or send it to review."""

    models: Many[Voice]
    """Three or more, and not the generator."""
    questions: Annotated[Many[Text], Field(min_length=1)]
    """Each is answered yes or no, and yes is good."""
    rank: Literal["min", "mean"] = "min"
    """A judge's mark is its share of yeses. A rating is the least mark, or the mean less `spread` deviations."""
    spread: Annotated[float, Field(ge=0)] = 1.0
    review_below: float = 0.5
    """The winner goes to a person if its rating is under this, or a judge gave no answer."""

    @model_validator(mode="after")
    def _a_panel(self) -> Self:
        if len(set(self.models)) < max(3, len(self.models)):
            raise ValueError("name three or more `models`, each once")
        return self
