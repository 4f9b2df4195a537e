"""The brief of a search: its prompt and files as they were when the node started. Every draw reads the same one."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.scope import Scope
from replan.activities.proposers.glimpse import is_private, names_in
from replan.activities.sandbox.files import real, within
from replan.activities.selection.sealing import copies, sealed_paths
from replan.planner import limits
from replan.planner.errors import BadInput, EngineError
from replan.planner.plan.checks import SchemaCheck
from replan.planner.scrutiny.scripts import mentioned

CONTEXT_BYTES = limits.MB
_MOST_FILES = 2000
_FINDS_ITS_OWN = re.compile(r"^cmd: .*\b(make|just|npm|yarn|tox|nox|pytest|unittest|cargo|go test)\b")
_SPELLS_OUT = re.compile(r"""\bsealed["']?\s*[=:]""")


@dataclass(frozen=True)
class Brief:
    prompt: str
    writes: list[str] = field(default_factory=list)
    context: dict[str, str] = field(default_factory=dict)
    schema: Any = None
    """What an answer must fit."""
    visible: list[str] = field(default_factory=list)
    """The texts of the visible checks, which a candidate must not merely echo."""
    began: float = 0.0
    example: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    """The last two are for an `ask`."""

    def stored(self, bench: Bench) -> str:
        return bench.ledger.pack(bench.run, json.dumps(bench.secrets.mask(asdict(self))).encode())

    @classmethod
    def load(cls, bench: Bench, node: str, number: int) -> "Brief":
        receipt = bench.ledger.receipt(bench.run, node, number)
        if not receipt:
            raise EngineError(f"the ledger has no brief for {node}")
        return cls(**bench.decode(json.loads(receipt.evidence)["brief"]))


def brief_for(scope: Scope, began: float) -> Brief:
    """Raises BadInput if a file cannot be shown."""
    spec, bench = scope.attempt.spec, scope.bench
    how = spec.generate
    assert how
    writes = [scope.text(path).removeprefix("./") for path in how.writes]
    sealed = sealed_paths(bench, scope.attempt.sealing)
    hidden = [*sealed, real(bench.ledger.home.path)]
    runner = next((check for check in spec.sealed if _FINDS_ITS_OWN.search(str(check))), None)
    if runner and set(sealed) <= set(copies(bench)):
        raise BadInput(f"the files of the sealed {runner} cannot be found, and so not hidden; name them in the check")
    wanted = writes if how.context is None else [scope.text(path).removeprefix("./") for path in how.context]
    context: dict[str, str] = {}
    for name in wanted:
        is_plain = (bench.workspace / name).is_file()
        if is_plain and within(real(bench.workspace / name), hidden):
            raise BadInput(f"the context {name} is sealed")
        found = [name] if is_plain else list(_matches(bench.workspace, name, hidden))
        if not found and name not in writes:
            raise BadInput(f"the context {name} names no file")
        _read(bench.workspace, found, context, must=is_plain)
    for name in filter(writes_spec(writes).match_file, context):  # What is shown otherwise would come back otherwise.
        if bench.secrets.mask(context[name]) != context[name]:
            raise BadInput(f"{name} holds a secret, which a model is not shown, so a model cannot rewrite it")
        if "\ufffd" in context[name] and "\ufffd".encode() not in (bench.workspace / name).read_bytes():
            raise BadInput(f"{name} is not UTF-8 text, so a model cannot rewrite it")
    if scope.attempt.sealing and not bench.context.plan_file:  # The program that built the plan spells them out.
        context = {name: text for name, text in context.items() if name in wanted or not _SPELLS_OUT.search(text)}
    if named := [os.path.relpath(path, bench.workspace) for path in dict.fromkeys(sealed) if path.exists()]:
        scope.evidence.notes.append(f"sealed, and so hidden from `post`: {', '.join(named[:20])}")
    tests: dict[str, str] = {}
    for word in (word for check in spec.post for word in mentioned(check) if word.strip("./")):
        found = [
            name for name in islice(_matches(bench.workspace, word, hidden), 20) if "test" in name or "check" in name
        ]
        _read(bench.workspace, [name for name in found if (bench.workspace / name).stat().st_size < 8192], tests)
    return Brief(
        prompt=scope.text(how.prompt) if how.prompt else spec.goal,
        writes=writes,
        context=context,
        schema=next((check.schema_ for check in spec.post if isinstance(check, SchemaCheck)), None),
        visible=[*(text for name, text in tests.items() if name not in writes), *map(str, spec.post)],
        began=began,
    )


def writes_spec(writes: Iterable[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines("**" if each in (".", "") else f"/{each}" for each in writes)


def _matches(workspace: Path, pattern: str, hidden: Sequence[Path]) -> Iterator[str]:
    """Whoever names a folder or a glob does not mean its keys, caches and links to elsewhere."""
    for match in sorted(glob.iglob(pattern, root_dir=workspace, recursive=True)) if "\0" not in pattern else ():
        path = workspace / match
        inside = (f"{match.rstrip('/')}/{name}" for name in names_in(path, hidden))
        for name in inside if path.is_dir() and "**" not in pattern else [match]:
            file = real(workspace / name)
            if file.is_file() and within(file, [real(workspace)]) and not within(file, hidden) and not is_private(name):
                yield name.removeprefix("./")


def _read(workspace: Path, names: list[str], texts: dict[str, str], *, must: bool = False) -> None:
    size = sum(map(len, texts.values()))
    for name in (name for name in names if name not in texts):
        with (workspace / name).open("rb") as file:
            content = file.read(CONTEXT_BYTES + 1)
        if b"\0" in content:
            if must:
                raise BadInput(f"the context {name} is not UTF-8 text")
            continue
        if (size := size + len(content)) > CONTEXT_BYTES or len(texts) >= _MOST_FILES:
            raise BadInput(f"with {name}, the context is past its limit of 1 MB and {_MOST_FILES:,} files")
        texts[name] = content.decode("utf-8-sig", errors="replace")
