"""Every tool of `replan mcp`, through the official client on stdio."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any

import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from benchmarks.interfaces.cases import RUN, Case
from benchmarks.interfaces.timing import MEMORY, Rows, once, usually
from benchmarks.speed.graphs import WrongRun
from benchmarks.speed.place import MB, REPLAN, Place, fresh

_PLAN = {"nodes": {"a": {"run": "echo a"}}}
_GATE = {"prompt": "Repeat ${{ item }}", "example": "a", "post": [{"expr": "output != ''"}]}


@contextmanager
def _connected(place: Place, *options: str) -> Iterator[Callable[..., Any]]:
    server = StdioServerParameters(command=REPLAN, args=["mcp", *options], env=place.env, cwd=place.folder)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool: str, **arguments: object) -> Any:
            if (result := portal.call(client.call_tool, tool, arguments)).is_error:
                raise WrongRun(f"{tool} was refused: {result.content[0].text}")
            return result.structured_content

        yield call


def runs(case: Case, place: Place) -> Rows:
    with _connected(place) as call:
        yield "first call", once(partial(call, "list_runs"))
        for tool in ("list_runs", "list_quests", "inbox"):
            yield f"`{tool}`", usually(partial(call, tool))
        yield "first `run_status`", once(partial(call, "run_status", run=RUN))
        for tool in ("run_status", "run_history"):
            yield f"`{tool}`", usually(partial(call, tool, run=RUN))
            yield f"`{tool}` of a node", usually(partial(call, tool, run=RUN, node=case.node))
        # It is refused where the workspace has a run that waits, once the home has been searched for one.
        yield "`check_plan`", usually(partial(call, "check_plan", plan=_PLAN))
        (server,) = (each for each in psutil.Process().children() if "mcp" in each.cmdline())
        yield MEMORY, server.memory_info().rss / MB


def quests(items: int) -> Rows:
    """The tools that write, in a new home."""
    with fresh(warm=True) as place:
        (folder := place.folder / "quest").mkdir()
        (workspace := place.folder / "agent").mkdir()
        (folder / "items.txt").write_text("".join(f"item {n}\n" for n in range(items)))
        (folder / "gate.json").write_text(json.dumps(_GATE))
        place.timed(REPLAN, "quest", "scan", "quest/items.txt", "--gate", "quest/gate.json", "--id", RUN)
        try:
            with _connected(place, "--workspace", str(workspace)) as call:
                following = partial(call, "quest_next", quest=RUN)
                following()
                yield "`quest_status`", usually(partial(call, "quest_status", quest=RUN))
                yield "`quest_next`", usually(following)
                for tool, said in (("quest_submit", {"data": "a"}), ("quest_give_up", {"why": "it is timed"})):
                    taken = (once(partial(call, tool, quest=RUN, item=following()["item"], **said)) for _ in range(5))
                    yield f"`{tool}`", median(taken)
                yield "`start_plan`, to its end", once(partial(call, "start_plan", plan=_PLAN))
        finally:
            with place.started(REPLAN, "cancel", RUN) as cancelling:  # Or its driver would stay for a minute.
                cancelling.wait()
