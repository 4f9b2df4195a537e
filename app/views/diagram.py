"""A plan or a run as a Mermaid or DOT graph. Ids and goals appear only inside escaped labels."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from replan.planner.plan.selection import Generate
from replan.views.labels import waiting_labels
from replan.views.model import NodeStatus
from replan.views.words import one_line

COLOURS = {
    "pending": "#eceff1",
    "ready": "#bbdefb",
    "executing": "#ffe082",
    "verified": "#a5d6a7",
    "failed": "#ef9a9a",
    "invalidated": "#d7ccc8",
}
_NOT_PLAIN = re.compile(r"[^\w .,/()'+-]")
_QUOTED = re.compile(r'["\\]')


def search_labels(written: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """A further line for each `generate` among these nodes."""
    hows = ((id, node["generate"]) for id, node in written.items() if node.get("generate") is not None)
    return {id: f"generate ({Generate.model_validate(how).strategy})" for id, how in hows}


def _parts(
    nodes: Mapping[str, NodeStatus], with_state: bool, labels: Mapping[str, str]
) -> tuple[list[tuple[str, list[str], NodeStatus]], list[tuple[str, str]]]:
    """Each box's name, lines and node, and the edges. A `for_each` is one box."""
    names = {id: f"n{index}" for index, id in enumerate(id for id in nodes if "[" not in id)}
    boxes, waiting = [], waiting_labels(nodes)
    for id, name in names.items():
        node = nodes[id]
        title = id if node.items is None else f"{id} ({node.items:,} items)"
        lines = [title, node.goal, labels.get(id, ""), waiting.get(id, node.state) if with_state else ""]
        drawn = replace(node, state="executing") if id in waiting else node
        boxes.append((name, [one_line(line) for line in lines if line], drawn))
    return boxes, [(names[need], name) for id, name in names.items() for need in dict.fromkeys(nodes[id].needs)]


def mermaid(nodes: Mapping[str, NodeStatus], with_state: bool, labels: Mapping[str, str] = {}) -> str:
    boxes, edges = _parts(nodes, with_state, labels)
    out = ["flowchart TD"]
    for name, lines, node in boxes:
        label = "<br>".join(_NOT_PLAIN.sub(lambda c: f"#{ord(c[0])};", line) for line in lines)
        out.append(f'  {name}["{label}"]' + f":::{node.state}" * with_state)
    out += [f"  {need} --> {name}" for need, name in edges]
    out += [f"  classDef {state} fill:{colour},color:#000" for state, colour in COLOURS.items() if with_state]
    return "\n".join(out)


def dot(nodes: Mapping[str, NodeStatus], with_state: bool, labels: Mapping[str, str] = {}) -> str:
    boxes, edges = _parts(nodes, with_state, labels)
    out = ["digraph plan {", '  node [shape=box, style="rounded,filled", fillcolor=white];']
    for name, lines, node in boxes:
        label = "\\n".join(_QUOTED.sub(r"\\\g<0>", line).replace("&", "&amp;") for line in lines)
        out.append(f'  {name} [label="{label}"' + f', fillcolor="{COLOURS[node.state]}"' * with_state + "];")
    return "\n".join([*out, *(f"  {need} -> {name};" for need, name in edges), "}"])
