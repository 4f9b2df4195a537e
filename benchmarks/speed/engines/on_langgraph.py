"""LangGraph with its SQLite checkpointer and `durability="sync"`.

graph    a StateGraph node for each node; its checkpoints grow with the graph
loop     one StateGraph node that loops over a chain
send     one `Send` for each node of a fan-out
tasks    the functional API, which has no supersteps, but saves a task's result while the next task runs
futures  the same, but all tasks are called at once, and each waits for its needs
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.speed.engines import Build, Setup, Submit
from benchmarks.speed.graphs import Graph


class State(TypedDict):
    done: int


def as_graph(graph: Graph, setup: Setup, saver: SqliteSaver) -> Any:
    builder = StateGraph(State)
    for id, each in graph.items():
        builder.add_node(id, lambda _, id=id: setup.work(id, graph[id]["seconds"]))
        needs = each["needs"] or [START]
        builder.add_edge(needs if len(needs) > 1 else needs[0], id)
    return builder.compile(saver)


def as_loop(graph: Graph, setup: Setup, saver: SqliteSaver) -> Any:
    ids = list(graph)

    def step(state: State) -> State:
        setup.work(id := ids[state["done"]], graph[id]["seconds"])
        return {"done": state["done"] + 1}

    builder = StateGraph(State).add_node("step", step).add_edge(START, "step")
    return builder.add_conditional_edges("step", lambda s: "step" if s["done"] < len(ids) else END).compile(saver)


def as_sends(graph: Graph, setup: Setup, saver: SqliteSaver) -> Any:
    builder = StateGraph(State).add_node("step", lambda id: setup.work(id, graph[id]["seconds"]))
    return builder.add_conditional_edges(START, lambda _: [Send("step", id) for id in graph]).compile(saver)


def as_tasks(graph: Graph, setup: Setup, saver: SqliteSaver) -> Any:
    """A resume matches results to tasks by the order of their calls, so that order must not depend on timing."""
    futures: dict[str, Future[None]] = {}

    def await_needs(id: str) -> None:
        for need in graph[id]["needs"]:
            futures[need].result()

    @task
    def step(id: str) -> None:
        await_needs(id)
        setup.work(id, graph[id]["seconds"])

    @entrypoint(checkpointer=saver)
    def run(_: State) -> None:
        for id in graph:
            if setup.way == "tasks":
                await_needs(id)
            futures[id] = step(id)
        for future in futures.values():
            future.result()

    return run


WAYS = {"graph": as_graph, "loop": as_loop, "send": as_sends, "tasks": as_tasks, "futures": as_tasks}


@contextmanager
def engine(setup: Setup) -> Iterator[Build]:
    def build(graph: Graph) -> Submit:
        app = WAYS[setup.way](graph, setup, saver)

        def submit(id: str) -> None:
            # The entrypoint and the checkpointer take threads from the same pool as the nodes.
            limits = {"recursion_limit": len(graph) + 10, "max_concurrency": setup.parallel + 2}
            config = {"configurable": {"thread_id": id}, **limits}
            app.invoke(None if saver.get_tuple(config) else {"done": 0}, config, durability="sync")

        return submit

    with SqliteSaver.from_conn_string(str(setup.folder / "langgraph.db")) as saver:
        yield build
