"""Turning a request into a prompt that is short enough, and plain enough, for a small model.

Such a model copies what it has read last, and JSON most readily. So the failed command is shown once, in plain text,
and the prompt ends with what is wanted.
"""

from collections.abc import Iterator
from typing import Any

from replan.activities.proposers.base import Request
from replan.activities.proposers.candidates import for_candidate, for_judge
from replan.activities.proposers.wording import Prompt, compact, listed, section

_TASKS = {
    "repair": "You fix a step that failed, so that its checks pass.",
    "bridge": "You add or change steps, so that a broken plan can go on.",
    "plan": "Write the steps of a plan that reaches the goal.",
}
# What is wanted after a failure: in general, and when a folder is known to be missing.
_ASKS = {
    "repair": (
        "Write a new command for this task that fits these files.",
        "Write one command that creates it and then does the task, joined by &&.",
    ),
    "bridge": ("Which new step makes what is missing from these files?", "Which command creates that folder?"),
    "plan": ("Write the whole plan, changed to avoid this error.", "Write the whole plan, with a step to create it."),
}
_BACKGROUND = {"goal": "Goal", "done_when": "Done when", "tools": "Tools", "frontier": "Done", "invalidated": "Blocked"}
_INSTRUCTIONS = {"kind", "sample", "schema", "example", "example_failure", "rules", "settings", "max_tokens", "round"}
_FAILURE = {"node", "facts", "workspace", "quarantine"}


def render(request: Request) -> Prompt:
    """A key with no heading is its own."""
    if own := {"generate": for_candidate, "judge": for_judge}.get(request.get("kind", "")):
        return own(request)
    known = _INSTRUCTIONS | _FAILURE | _BACKGROUND.keys()
    headings = {key: key for key in request if key not in known} | _BACKGROUND
    background = [section(heading, request[key]) for key, heading in headings.items() if request.get(key)]
    question = [*background, *_failure(request), *_ask(request)]
    return Prompt("\n".join(filter(None, _instructions(request))), "\n".join(question) or "Reply.")


def _instructions(request: Request) -> Iterator[str]:
    """The example stands for the schema, which costs several times as much."""
    yield _TASKS.get(request.get("kind", ""), "")
    yield from listed(request.get("rules") or [])
    if not (example := request.get("example")):
        yield f"Reply with JSON only, to fit this schema: {compact(request['schema'])}"
    elif failure := request.get("example_failure"):
        yield f"Reply with JSON only. Example:\nWrong command: {failure['run']}\nError: {failure['error']}"
        yield compact(example)
    else:
        yield f"Reply with JSON only, like {compact(example)}"


def _failure(request: Request) -> Iterator[str]:
    node = dict(request.get("node") or {})
    goal, run, post = node.pop("goal", None), node.pop("run", None), node.pop("post", None)
    if request.get("kind") == "repair":  # Its reply names no step.
        node.pop("id", None)
    if node:
        yield section("Failed step", node)
    if post:
        yield section("Checks", post)
    if run:
        yield f"{'Failed' if request.get('kind') == 'bridge' else 'Wrong'} command: {compact(run)}"
    if facts := request.get("facts"):
        yield section("Error", facts)
    yield from _workspace(request.get("workspace"))
    if others := [action for action in request.get("quarantine") or [] if action != {"run": run}]:
        yield section("Also failed, do not repeat", others)
    if goal:
        yield f"Task: {goal}"


def _workspace(view: Any) -> Iterator[str]:
    if isinstance(view, dict):
        yield "Files: " + (", ".join(view.get("files", ())) or "none")
        yield from (f"{name} starts:\n{text.rstrip()}" for name, text in view.get("starts", {}).items())
    elif view:
        yield section("Files", view)


def _ask(request: Request) -> Iterator[str]:
    if not request.get("facts") or not (asks := _ASKS.get(request.get("kind", ""))):
        return
    view, errors = request.get("workspace"), compact([fact.get("actual") for fact in request["facts"]])
    absent = view.get("absent", ()) if isinstance(view, dict) else ()
    # A word with a slash need not be a path, so the failure has to name it too.
    folder = next((name for name in absent if name in errors), None)
    yield f"The folder {folder} does not exist. {asks[1]}" if folder else asks[0]
