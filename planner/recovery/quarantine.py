"""The registry of failed actions. A signature ignores ids, goals, spacing, comments, needless quotes and key order."""

import hashlib
import json
import re
import shlex
from typing import Any

from replan.planner.plan.actions import Action
from replan.planner.run.board import Board

_SIGNED = set(Action.model_fields) - {"timeout"}
_NO_LETTER = re.compile(r"\W+")
_PIECE = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)+|(?<![^\s;])#[^\n]*)|(?P<end>[;\n])|(?P<operator>[|&()]+|[0-9]*[<>]+&?)"""
    r"""|'(?P<single>[^']*)'|"(?P<double>[^"$`\\]*)"|\\(?P<escaped>.)"""
    r"""|(?P<live>"(?:\\.|[^"\\])*"|[^\w@%+=:,./-])|(?P<plain>.)""",
    re.DOTALL,
)


def _words(script: str) -> list[str]:
    """A shell string as words, spelt one way. Quotes stay wherever they change the meaning."""
    words: list[str] = []
    word, literal = "", None
    for piece in _PIECE.finditer(script + "\n"):
        kind = piece.lastgroup or ""
        if kind in ("single", "double", "escaped", "plain"):
            literal = (literal or "") + piece[kind]
            continue
        word, literal = word + ("" if literal is None else shlex.quote(literal)), None
        if kind == "live":
            word += piece[0]
            continue
        words += [word] if word else []
        word = ""
        if kind == "operator":
            words.append(piece[0])
        elif kind == "end" and words and words[-1] not in (";", "&&", "||", "|"):
            words.append(";")
    return words[:-1]


def signature(action: Action) -> str:
    written = action.model_dump(mode="json", include=_SIGNED, exclude_defaults=True)
    essence: dict[str, Any] = {key: value for key, value in written.items() if value != {}}
    if action.run is not None:
        run = action.run
        essence["run"] = _words(run) if isinstance(run, str) else [shlex.quote(word) for word in run]
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()[:16]


def gist(action: Action) -> tuple[str | None]:
    """Far cheaper than a signature, and equal wherever signatures are."""
    if (run := action.run) is None:
        return (action.tool,)
    return (_NO_LETTER.sub("", "".join(_words(run) if isinstance(run, str) and "#" in run else run)),)


def quarantine(board: Board, id: str) -> None:
    """Keep the action that just failed at this node."""
    action = board.current(id).action()
    if action.kinds and (key := signature(action)) not in board.state.quarantine:
        board.state.quarantine[key] = action.written()
        board.note("quarantined", id, signature=key, action=action.written())
