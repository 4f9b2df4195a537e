"""Which of the files that a verified node names are no longer as it found them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from replan.activities.processes.calls import Functions, is_importable
from replan.activities.sources import SCRIPT_BYTES
from replan.client.named import Finder, Named
from replan.client.parent import Parent
from replan.client.versions import Versions
from replan.planner.plan import expressions
from replan.planner.plan.inputs import as_spelt
from replan.planner.recovery.reuse import Edit, Past
from replan.planner.run.messages import split_id

_WRITES = r"(>|\s-o|\btee|\bmake)\s*[\"']?(\S*/)?{}(?![\w.-])"


class Edits:
    """`modules` are folders that the fork searches before its parent's. `ignored` are globs."""

    def __init__(self, parent: Parent, functions: Functions, modules: Sequence[str], ignored: Sequence[str]) -> None:
        self._parent = parent
        self._ignored = [os.path.normpath(each) for each in ([ignored] if isinstance(ignored, str) else ignored)]
        self._versions = versions = Versions(parent.ledger, parent.run, functions)
        self._digest, self._stat = cache(versions.digest), cache(versions.stat)
        folders, tools = parent.context["import_path"], parent.first_plan.tools
        self._finder = Finder(parent.workspace, folders, tools, functions, versions.known)
        added = [folder for folder in modules if folder not in folders]
        self._new_finder = added and Finder(parent.workspace, [*added, *folders], tools, functions)
        self._inputs = as_spelt(parent.first_plan.inputs, parent.first_plan.spellings)
        self._output, self._items = cache(parent.output), cache(parent.items)

    def of(self, pasts: Mapping[str, Past]) -> dict[str, list[Edit]]:
        verified = [(id, past) for id, past in pasts.items() if past.verified and past.started]
        found = {id: list(self._of(id, past)) for id, past in verified}
        return {id: edits for id, edits in found.items() if edits}

    def _of(self, id: str, past: Past) -> Iterator[Edit]:
        if past.definition.ask and past.definition.ask.fixed:  # It passed the gate as that was at scan.
            return
        find = partial(Finder.of, node=past.definition, others=self._parent.stand_ins[id], fill=partial(self._fill, id))
        named = find(self._finder)
        edits = [self._of_code(id, past, path) for path in sorted(named.code)]
        edits += [edit for group in sorted(named.others) for edit in self._of_input(past, group)]
        edits += self._displacing(named, find(self._new_finder)) if self._new_finder else ()
        yield from (edit for edit in edits if edit and not any(fnmatchcase(edit.path, it) for it in self._ignored))

    def _of_code(self, id: str, past: Past, path: str) -> Edit | None:
        if path in past.digests:  # Its checks or its search have told what it left there.
            return None
        if then := self._versions.after(path, past.ended):
            if then.digest != self._digest(path):
                return self._changed(path)
            written = then.written
        elif not is_importable(path):
            return Edit(path, f"its function {path} has no file, and may have changed")
        elif not (now := self._stat(path)):
            return None
        else:
            written = now.st_ctime if now.st_ctime > past.ended else now.st_mtime
        if written <= past.began or (written <= past.ended and self._is_its_work(id, past, path)):
            return None
        when = "while" if written <= past.ended else "after"
        return Edit(path, f"{path} was written {when} it ran", written)

    def _of_input(self, past: Past, group: tuple[str, ...]) -> list[Edit]:
        """A file or folder that the run wrote to once the node had begun is taken for an output."""
        edits = []
        for path in (path for path in group if path not in past.digests):
            then, now = self._versions.after(path, past.ended), self._stat(path)
            written = then.written if then else now.st_ctime if now else 0.0
            if written > past.began and self._parent.was_at_work(written):
                return []
            if written > past.began or (then and then.digest != self._digest(path)):
                edits.append(self._changed(path))
        return edits

    def _displacing(self, old: Named, new: Named) -> list[Edit]:
        """The modules beside the fork's plan file that differ from those whose place they take."""
        same = {(os.path.basename(path), self._digest(path)) for path in old.code}
        other = (path for path in sorted(new.code) if (os.path.basename(path), self._digest(path)) not in same)
        return [Edit(path, f"{path} is not the module that it ran") for path in other]

    def _changed(self, path: str) -> Edit:
        return Edit(path, f"{path} {'has changed' if self._digest(path) else 'is gone'}")

    def _is_its_work(self, id: str, past: Past, path: str) -> bool:
        """Whether the node wrote this code itself. If not, someone may have edited it while the node ran."""
        commands = (each.run or "" for each in (past.definition, *self._parent.stand_ins[id]))
        text = "\n".join(each if isinstance(each, str) else " ".join(each) for each in commands)
        if re.search(_WRITES.format(re.escape(os.path.basename(path))), text):
            return True
        with suppress(OSError), (self._parent.workspace / path).open("rb") as file:
            return bool(self._parent.attempts[id][-1][1].get("changed_code")) or b"\0" in file.read(SCRIPT_BYTES)
        return False

    def _fill(self, id: str, template: str) -> str:
        def lookup(path: expressions.Path) -> Any:
            match path, split_id(id):
                case ("inputs",), _:
                    return self._inputs
                case ("item",), (group, int(index)):
                    return self._items(group)[index]
                case ("nodes", str(node)), _:
                    return {"output": self._output(node)}
            raise expressions.ExpressionError("it is not a part of a file's name")

        with suppress(expressions.ExpressionError):
            return expressions.render_text(template, lookup)
        return template
