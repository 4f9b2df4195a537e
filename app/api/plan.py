"""Building a plan in Python, and running it."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from replan.activities.ledger.store import Ledger
from replan.api.runs import blocking, drive_here
from replan.client.create import create
from replan.client.files import read_plan
from replan.client.memory import collecting_seldom
from replan.client.proposers import ProposerChoice
from replan.planner.errors import BadInput, PlanError, Problem, nearest
from replan.planner.plan import model
from replan.planner.plan.actions import Action
from replan.planner.plan.expressions import spell
from replan.planner.plan.load import build, checked
from replan.planner.plan.model import Bridge, Budget, Node
from replan.planner.plan.tools import Effect
from replan.views.model import RunStatus
from replan.views.status import RunView

Function = Callable[..., Any]
Checks = Sequence[Mapping[str, Any] | Function]
"""Each is written as in a plan file, or is a function that returns a verdict."""
Bridges = Sequence[Bridge | Mapping[str, Any]]
F = TypeVar("F", bound=Function)


class PlanOptions(TypedDict, total=False):
    inputs: Mapping[str, Any]
    requires: Checks
    done_when: Checks
    alternatives: Bridges
    secrets: Sequence[str]
    parallel: int
    budget: Budget | Mapping[str, Any]
    tools: Mapping[str, Mapping[str, Any] | Function]
    sandbox: Mapping[str, Any]
    protect: Sequence[str]
    writes: Sequence[str]
    notify: Sequence[str]
    remind: float | str
    nodes: Mapping[str, Node | Mapping[str, Any]]


class NodeOptions(TypedDict, total=False):
    goal: str
    needs: Sequence[str | Function]
    pre: Checks
    post: Checks
    sealed: Checks
    review: Checks
    score: str | Mapping[str, Any] | Function
    judges: Mapping[str, Any]
    when: str
    for_each: str | Function | Sequence[Any]
    retries: int
    effect: Effect
    happened: Checks
    approve: bool
    queue: str
    fallbacks: Sequence[Action | Mapping[str, Any] | Function]
    alternatives: Bridges
    env: Mapping[str, str]
    cwd: str
    timeout: float | str
    with_: Mapping[str, Any]
    undo: Action | Mapping[str, Any] | Function
    replaceable: bool
    writes: Sequence[str]


class StepOptions(NodeOptions, total=False):
    run: str | Sequence[str]
    call: str | Function
    http: str | Mapping[str, Any]
    tool: str
    generate: str | Mapping[str, Any]
    ask: str | Mapping[str, Any]
    exit: Sequence[int]
    output: str


class Plan:
    """A plan that grows node by node. Its keys are those of a plan file."""

    def __init__(self, goal: str = "", **options: Unpack[PlanOptions]) -> None:
        if "tools" in options:
            options["tools"] = {name: {"call": t} if callable(t) else t for name, t in options["tools"].items()}
        self.model = build(model.Plan, {"goal": goal, "nodes": {}, **options})
        self._file: Path | None = None
        self._defaulted: dict[str, str] = {}
        """The parameters that were left to their defaults, each with a node that has it."""
        self._ids: dict[Function, str] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str], inputs: Mapping[str, Any] | None = None) -> Self:
        """Read a YAML or JSON plan. Its folder is the default workspace."""
        plan = cls()
        with collecting_seldom():
            plan.model, plan._file = read_plan(Path(path), inputs), Path(path).absolute()
        return plan

    def add(self, id: str, **options: Unpack[StepOptions]) -> str:
        """Add a node with any action, and give its id. A function stands for its node in `needs` and `for_each`."""
        keys: dict[str, Any] = dict(options)
        if id in self.model.nodes:
            raise PlanError([Problem(("nodes", id), "there is already a node with this id")])
        if reader := self._defaulted.get(id):
            raise PlanError([Problem(("nodes", id), f"'{reader}' has a parameter of this name; define '{id}' first")])
        needs = keys.get("needs", ())
        needs = [self._id(id, need) for need in (needs if isinstance(needs, list | tuple) else [needs])]
        if callable(source := keys.get("for_each")):
            needs.append(self._id(id, source))
            keys["for_each"] = spell(("nodes", needs[-1], "output"))
        elif source is not None and not isinstance(source, str):
            keys["for_each"] = list(source)
        function = keys.get("call")
        if inspect.isroutine(function):
            self._ids.setdefault(function, id)
            if arguments := self._arguments(id, function, keys, needs):
                keys["with_"] = arguments
        if "fallbacks" in keys:
            keys["fallbacks"] = [
                {"call": other, "with_": self._arguments(id, other, keys, needs)} if callable(other) else other
                for other in keys["fallbacks"]
            ]
        if callable(undo := keys.get("undo")):
            keys["undo"] = {"call": undo, "with_": self._arguments(id, undo, keys, needs)}
        keys |= {"needs": list(dict.fromkeys(needs))} if needs else {}
        self.model.nodes.update(build(model.Plan, {"nodes": {id: keys}}).nodes)
        return id

    @overload
    def node(self, function: F, /) -> F: ...

    @overload
    def node(
        self, function: None = None, /, *, id: str | None = None, **options: Unpack[NodeOptions]
    ) -> Callable[[F], F]: ...

    def node(self, function: F | None = None, /, *, id: str | None = None, **options: Any) -> F | Callable[[F], F]:
        """Make a function a node. Its name is the id, and its docstring's first line the goal.

        A parameter named after an earlier node gets that node's output, one named after an input gets
        the input, and `item` gets the item of `for_each`.
        """

        def register(function: F) -> F:
            if summary := (inspect.getdoc(function) or "").partition("\n")[0]:
                options.setdefault("goal", summary)
            self.add(id or function.__name__, call=function, **options)
            return function

        return register(function) if function else register

    def _id(self, id: str, node: str | Function) -> str:
        if isinstance(node, str) or node in self._ids:
            return node if isinstance(node, str) else self._ids[node]
        raise PlanError([Problem(("nodes", id), f"{getattr(node, '__name__', node)} is not a node of this plan")])

    def _arguments(self, id: str, function: Function, keys: dict[str, Any], needs: list[str]) -> dict[str, Any]:
        """The `with` that fills a function's parameters. The nodes that it reads are added to `needs`."""
        given: dict[str, Any] = dict(keys.get("with_", {}))
        arguments: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            path: tuple[str, ...]
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments = given | arguments
            if name in given:
                arguments[name] = given[name]
                continue
            if name == "item" and "for_each" in keys:
                path = ("item",)
            elif name == "output" and function is keys.get("undo"):
                path = ("output",)
            elif name in self.model.nodes:
                path = ("nodes", name, "output")
                needs.append(name)
            elif name in self.model.inputs:
                path = ("inputs", name)
            elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
                hint = nearest(name, [*self.model.inputs, *self.model.nodes])
                message = f"parameter '{name}' names no earlier node and no input, and has no default{hint}"
                raise PlanError([Problem(("nodes", id), message)])
            else:
                if function is keys.get("call") and parameter.default is not parameter.empty and name != id:
                    self._defaulted[name] = id
                continue
            arguments[name] = f"${{{{ {spell(path)} }}}}"
        return given | arguments if function is keys.get("call") else arguments

    def check(self, inputs: Mapping[str, Any] | None = None) -> None:
        """Raises PlanError with everything that is wrong."""
        checked(self.model, inputs or {})

    async def arun(
        self,
        *,
        id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        workspace: str | os.PathLike[str] | None = None,
        model: str | None = None,
        base_url: str | None = None,
        proposer: Any = None,
        wait: bool = False,
    ) -> RunStatus:
        """Run until the plan ends or needs a person. With the id of an earlier run of it, go on with that run.

        `proposer` is a command, a callable, or an object with `propose(request)`.
        """
        if (host := sys.modules.get("replan.activities.processes.host")) and host.importing:
            raise BadInput(
                'this module is being imported for its functions; run the plan under `if __name__ == "__main__"`'
            )

        with collecting_seldom():
            plan = checked(self.model, inputs or {})
        with collecting_seldom(), Ledger() as ledger:
            folder, choice = self._file and self._file.parent, ProposerChoice(model, base_url, proposer)
            created = create(ledger, plan, id, Path(workspace or folder or "."), folder, file=self._file, choice=choice)
            view = RunView(ledger, created.run)
            await drive_here(view, created.functions, None, wait)
            return view.full()

    run = blocking(arun)
