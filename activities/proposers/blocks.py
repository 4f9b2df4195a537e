"""Files as fenced blocks, to and from a model. Models write worse code inside a JSON string."""

import posixpath
import re

from replan.activities.proposers.base import REPLY_BYTES, TOO_LARGE, Reply, Request, read

_FENCE = re.compile(r"^(`{3,})([^`\n]*)$\n?", re.MULTILINE)
_LANGUAGES = {".py": "python", ".js": "javascript", ".ts": "typescript", ".rb": "ruby", ".rs": "rust", ".sh": "bash"}
_MARKDOWN = {".md", ".markdown", ".mdx", ".qmd", ".rmd"}


def fenced(path: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    suffix = posixpath.splitext(path)[1]
    return f"{fence}{_LANGUAGES.get(suffix, suffix[1:])}\n" + text.removesuffix("\n") + f"\n{fence}"


def wanted_file(request: Request) -> str | None:
    """The file to ask for as a block: all that the reply holds, and not likely to have fences of its own."""
    parts = request["schema"].get("properties", {})
    if request.get("kind") != "generate" or list(parts) != ["files"]:
        return None
    if len(paths := parts["files"].get("required", ())) != 1:
        return None
    path: str = paths[0]
    versions = [request.get("context", {}), *(each.get("files") for each in request.get("previous", ()))]
    has_fences = any("```" in str(each.get(path)) for each in versions if isinstance(each, dict))
    return None if has_fences or posixpath.splitext(path)[1].lower() in _MARKDOWN else path


def read_block(path: str, text: str) -> Reply:
    """The first block, if it is certain where it ends. A fence that names a language opens a block inside it."""
    if len(text.encode(errors="replace")) > REPLY_BYTES:
        return Reply(flaw=TOO_LARGE)
    text = text.lstrip()
    fences = _FENCE.finditer(text)
    if not (opening := next(fences, None)):
        return read(text) if text.startswith("{") else Reply(flaw=f"the reply holds no code block: {text[:200]!r}")
    depth, rivals = 1, (each for each in fences if len(each[1]) >= len(opening[1]))
    for fence in rivals:
        depth += 1 if fence[2].strip() else -1
        if not depth:
            if (following := next(rivals, None)) and not following[2].strip():
                return Reply(flaw="it is not clear where the file ends; fence it with more backticks than it holds")
            return Reply({"files": {path: text[opening.end() : fence.start()]}})
    return Reply(flaw="the reply was cut off before its code block was closed")
