"""What a plan's sealed checks name, for the worker to keep from proposers."""

import re
from collections.abc import Iterable, Iterator

from replan.planner.plan.checks import BaseCheck
from replan.planner.plan.model import Bridge, Node, Plan
from replan.planner.run.messages import Sealing
from replan.planner.scrutiny.scripts import mentioned

_VARIABLE = re.compile(r"\$\{\{.*?\}\}|\$\{[^}]*\}|\$\w+")


def sealings_of(plan: Plan) -> tuple[Sealing, ...]:
    """One for each node that has sealed checks, so that what one node shows stays sealed for another."""
    found = {}
    for node in (node for node in _nodes(plan) if node.sealed):
        writes = (path for how in node.searches for path in how.writes)
        sealing = Sealing(_globs(_words(node.sealed)), _globs(_words(node.post)), _globs(writes))
        found[str(sealing)] = sealing
    return tuple(found.values())


def _nodes(holder: Plan | Bridge) -> Iterator[Node]:
    for node in holder.nodes.values():
        yield node
        for bridge in node.alternatives:
            yield from _nodes(bridge)
    for bridge in holder.alternatives if isinstance(holder, Plan) else ():
        yield from _nodes(bridge)


def _words(checks: Iterable[BaseCheck]) -> Iterator[str]:
    for check in checks:
        yield from mentioned(check)
        given = getattr(check, "env", None) or getattr(check, "with_", None)
        yield from (value for value in (given.values() if isinstance(given, dict) else ()) if isinstance(value, str))


def _globs(words: Iterable[str]) -> list[str]:
    """A word that is all variables could be any file, and is left out."""
    globs = ((word, _VARIABLE.sub("*", word)) for word in words)
    return sorted({glob for word, glob in globs if glob == word or glob.strip("*/.")})
