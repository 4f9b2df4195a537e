"""What can be wrong with a plan whose every field is well formed: its graph, actions and expressions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from replan.planner import limits
from replan.planner.errors import Place, Problem, nearest
from replan.planner.plan.actions import KINDS, OPTIONS, Action
from replan.planner.plan.checks import ExprCheck, SchemaCheck
from replan.planner.plan.expressions import ExpressionError, Path, spell
from replan.planner.plan.model import Node, Plan
from replan.planner.plan.references import Site, sites
from replan.planner.plan.tools import McpServer
from replan.planner.walks import breadth_first

NO_ACTION = f"no action; give one of {', '.join(KINDS)}"
_ID = re.compile(r"\w[\w .:/+-]{0,127}")
_TEXT_AS_NUMBER = re.compile(r"(?<![\w.'\"])output\s*(?:[=!]=|[<>]=?)\s*(?:-?\d|true\b|false\b)")
_TEST_FILE = re.compile(r"[\w./-]+\.py")
_IN_SHELL = (
    "${{ }} is not allowed in a shell string, where data could become code; "
    'pass it in `env`, as in env: {VALUE: "${{ %s }}"}, and write "$VALUE"'
)


def plan_problems(plan: Plan, only: Iterable[str] | None = None) -> Iterator[Problem]:
    """With `only`, the rest is known to be sound, and to need none of those nodes."""
    if not plan.nodes and not (plan.goal and plan.done_when):
        yield Problem(("nodes",), "a plan needs at least one node, or a goal and done_when for a proposer to plan from")
    if len(plan.nodes) > limits.NODES:
        yield Problem(("nodes",), f"a plan is limited to {limits.NODES:,} nodes")
        return
    part = plan if only is None else plan.model_copy(update={"nodes": {id: plan.nodes[id] for id in only}})
    for id, node in part.nodes.items():
        yield from _node_problems(plan, id, node)
    for key in ("requires", "done_when"):
        yield from _outputless(getattr(plan, key), (key,))
    ancestry = _Ancestry(plan)
    yield from _cycles(part.nodes)
    for site in sites(part):
        yield from (Problem(site.place, message) for message in _site_problems(plan, site, ancestry))


def _node_problems(plan: Plan, id: str, node: Node) -> Iterator[Problem]:
    place = ("nodes", id)
    if not _ID.fullmatch(id):
        rule = "starts with a letter, digit or _, goes on with those, spaces or . : / + -"
        yield Problem(place, f"an id {rule}, and has at most 128 characters")
    for index, need in enumerate(node.needs):
        if need not in plan.nodes:
            hint = nearest(need, (other for other in plan.nodes if other != id))
            yield Problem((*place, "needs", index), f"there is no node '{need}'{hint}")
    yield from _action_problems(plan, node, place)
    for index, fallback in enumerate(node.fallbacks):
        yield from _action_problems(plan, fallback, (*place, "fallbacks", index))
    for index, check in enumerate(node.post if node.run and node.output != "json" else ()):
        if isinstance(check, ExprCheck) and _TEXT_AS_NUMBER.search(check.expr):
            why = "a command's output is text; compare int(output) or double(output), or say `output: json`"
            yield Problem((*place, "post", index), why)
    if node.undo:
        yield from _action_problems(plan, node.undo, (*place, "undo"))
    yield from _selection_problems(node, place)
    if node.proposed and (node.call or node.http):
        yield Problem((*place, "proposed"), "only `run` and `tool` can be proposed; nothing else fits in the sandbox")
    yield from _outputless(node.pre, (*place, "pre"))
    yield from _outputless(node.happened, (*place, "happened"))


def _selection_problems(node: Node, place: Place) -> Iterator[Problem]:
    searches, asks = node.searches, node.asks
    for index, check in enumerate(node.sealed):
        shown = {path for each in node.post for path in _TEST_FILE.findall(str(each))}
        if shared := [path for path in _TEST_FILE.findall(str(check)) if path in shown and f"{path}::" in str(check)]:
            yield Problem(
                (*place, "sealed", index), f"{shared[0]} also holds visible tests, so it cannot be hidden; split it"
            )
    if node.score and not searches:
        yield Problem((*place, "score"), "`score` ranks candidates, so it needs `generate`")
    if node.judges and not (searches or asks):
        yield Problem((*place, "judges"), "`judges` needs `generate` or `ask`")
    if node.review and not asks:
        yield Problem((*place, "review"), "`review` needs `ask`")
    if node.undo and (node.undo.generate or node.undo.ask):
        yield Problem((*place, "undo"), "`undo` cannot be `generate` or `ask`")
    for how in searches:
        if not (how.prompt or node.goal):
            yield Problem((*place, "generate"), "say what to write, in the node's `goal` or in `prompt`")
        if how.target is not None and not node.score:
            yield Problem((*place, "generate", "target"), "`target` needs the node to have a `score`")
        for path in how.writes:
            if path.startswith(("/", "~", "!")) or ".." in path.split("/") or not path.strip():
                yield Problem((*place, "generate", "writes"), f"'{path}' is not a path inside the workspace")
        if node.judges and set(how.models) & set(node.judges.models):
            yield Problem((*place, "judges"), "a judge cannot be one of the generator's `models`")


def _action_problems(plan: Plan, action: Action, place: Place) -> Iterator[Problem]:
    kinds = action.kinds
    if len(kinds) != 1:
        yield Problem(place, f"one action only, but it has {' and '.join(kinds)}" if kinds else NO_ACTION)
        return
    for option in OPTIONS:
        if option in action.model_fields_set and option not in KINDS[kinds[0]]:
            key = option.rstrip("_")
            yield Problem((*place, key), f"'{key}' has no meaning beside '{kinds[0]}'")
    if action.tool is not None:
        name, dot, served = action.tool.partition(".")
        tool = plan.tools.get(name)
        if tool is None:
            yield Problem((*place, "tool"), f"'{name}' is not under `tools`{nearest(name, plan.tools)}")
        elif isinstance(tool, McpServer) != bool(dot):
            yield Problem((*place, "tool"), "write a function's tool as NAME, and an MCP server's as SERVER.TOOL")
        elif isinstance(tool, McpServer) and not tool.allows(served):
            yield Problem((*place, "tool"), f"'{served}' is not under `only` of {name}")
    if not action.exit:
        yield Problem((*place, "exit"), "name at least one good exit code")
    if action.http and action.http.body is not None and action.http.json_ is not None:
        yield Problem((*place, "http"), "a request has a body or json, not both")
    for name in plan.secrets:
        if "secrets." not in (action.env or {}).get(name, "secrets."):
            message = f"{name} is a secret, and the plan is stored; set it in the environment instead"
            yield Problem((*place, "env", name), message)


def _outputless(checks: tuple[object, ...], place: Place) -> Iterator[Problem]:
    for index, check in enumerate(checks):
        if isinstance(check, SchemaCheck):
            yield Problem((*place, index), "`schema` checks a node's output, which only `post` can see")


def _cycles(nodes: dict[str, Node]) -> Iterator[Problem]:
    order = {id: index for index, id in enumerate(nodes)}
    if all(order.get(need, -1) < order[id] for id, node in nodes.items() for need in node.needs):
        return  # As most plans are written, each node comes after its needs.
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph((id, need) for id in nodes for need in nodes[id].needs if need in nodes)
    for tangle in nx.strongly_connected_components(graph):
        first = min(tangle, key=order.__getitem__)
        if second := next((need for need in graph[first] if need in tangle), None):
            path = [first, *nx.shortest_path(graph, second, first)]
            shown = path if len(path) <= 24 else [*path[:12], "...", *path[-11:]]
            yield Problem(("nodes", first, "needs"), f"cycle: {' -> '.join(shown)}")


class _Ancestry:
    """Answers "is this an ancestor of that" without building every node's set of ancestors."""

    def __init__(self, plan: Plan) -> None:
        self._nodes = plan.nodes
        self._reaches: defaultdict[str, set[str]] = defaultdict(set)

    def descends(self, node: str, ancestor: str) -> bool:
        known = self._reaches[ancestor]
        found = any(above == ancestor or above in known for above in ancestors(self._nodes, node))
        if found:
            known.add(node)
        return found


def ancestors(nodes: dict[str, Node], id: str, stop: Callable[[str], bool] = lambda _: False) -> Iterator[str]:
    """Nearest first, and without those where it is to `stop` or what lies behind them."""
    return breadth_first([id], lambda each: (need for need in nodes[each].needs if need in nodes and not stop(need)))


def _site_problems(plan: Plan, site: Site, ancestry: _Ancestry) -> Iterator[str]:
    try:
        found = site.expressions()
        if site.in_shell:
            yield _IN_SHELL % found[0].source
            return
        paths = [path for each in found for path in each.paths]
    except ExpressionError as error:
        yield str(error)
        return
    owner, key = (str(site.place[1]), site.place[2]) if site.place[0] == "nodes" else (None, site.place[0])
    if key == "alternatives":  # What else a bridge may read depends on the plan that it is applied to.
        paths = [path for path in paths if path[0] not in ("nodes", "item", "output")]
    for path in paths:
        if problem := _path_problem(plan, path, owner, str(key), ancestry):
            yield problem


def _path_problem(plan: Plan, path: Path, owner: str | None, key: str, ancestry: _Ancestry) -> str | None:
    match path:
        case ("inputs", str(name), *_) if name not in plan.inputs:
            return f"input '{name}' has no default and was not given{nearest(name, plan.inputs)}"
        case ("secrets", str(name), *_) if name not in plan.secrets:
            return f"'{name}' is not listed under `secrets`{nearest(name, plan.secrets)}"
        case ("item", *_) if owner is None or plan.nodes[owner].for_each is None or key == "for_each":
            return "`item` exists only in a node with `for_each`"
        case ("output", *_) if key not in ("post", "sealed", "review", "score", "undo"):
            return "`output` exists only in `post` and what follows it; an earlier node's is nodes.ID.output"
        case ("inputs" | "secrets" | "item" | "output", *_):
            return None
        case ("nodes", str(id), *_) if id not in plan.nodes:
            if dashed := next((other for other in plan.nodes if other.startswith(f"{id}-")), None):
                return f"CEL reads - as minus; write {spell(('nodes', dashed, 'output'))}"
            return f"there is no node '{id}'{nearest(id, plan.nodes)}"
        case ("nodes", str(id), "output", *_):
            if key == "done_when" or (owner and ancestry.descends(owner, id)):
                return None
            if owner is None:
                return f"`{key}` is used before any node runs, so it cannot read a node"
            return f"'{id}' is not an ancestor of '{owner}'; add it to `needs`"
        case ("nodes", *_):
            return "read a node as nodes.ID.output or nodes['ID'].output"
    names = ("inputs", "nodes", "item", "output", "secrets")
    return f"unknown name '{path[0]}'{nearest(str(path[0]), names) or '; text needs quotes in CEL'}"
