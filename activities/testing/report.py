"""Judging a runner's report. Equal failures give equal facts, short enough for a small model."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from replan.activities.testing.driver import Brief
from replan.planner.evidence import Fact

_MOST_FACTS = 5
_MOST_LINES = 4
_MOST_CHARS = 300
_FROM_BEST = ("passed", "skipped", "failed")
_FRAME = re.compile(r"(?m)^(\S[^\n]{0,300}):(\d+): in \S+\n +(.*)")
_NOISE = re.compile(r"Use -v|Full diff|\.\.\.Full output|\? |at ")


class Report:
    def __init__(self, brief: Brief, lines: Iterator[bytes]) -> None:
        self.brief = brief
        self.began = self.ended = False
        self.running = ""
        """The last test or file that began and has no outcome."""
        self._tests: dict[str, tuple[str, str]] = {}
        self._canaries: dict[str, str] = {}
        self._stopped = False
        for line in lines:
            with suppress(ValueError, RecursionError):
                match json.loads(line):
                    case [str(test), str(outcome), str(text)]:
                        self._note(test, outcome, text)

    def _note(self, test: str, outcome: str, text: str) -> None:
        self.began = True
        path, mark, name = test.partition("::")
        if posixpath.isabs(path):
            test = posixpath.relpath(path, self.brief["workspace"]) + mark + name
        if not test:
            self.ended |= outcome == "ended"
            self._stopped |= outcome == "stopped"
        elif (last := test.rpartition("::")[2]) in self.brief["canaries"]:
            self.running, self._canaries[last] = "", outcome
        elif outcome in _FROM_BEST:
            self.running = ""
            if test not in self._tests or _FROM_BEST.index(outcome) > _FROM_BEST.index(self._tests[test][0]):
                self._tests[test] = outcome, text
        else:
            self.running = "" if outcome == "collected" else test

    def cut_short(self, where: str) -> list[Fact]:
        is_whole = self.ended and not self._stopped and not self.running
        return [] if is_whole else [Fact(self.running or where, "tests that run to their end", "the process was ended")]

    def against_success(self) -> list[Fact]:
        """What belies an exit of 0, where nothing says which tests there are, or which may be skipped."""
        skipped = [test for test, why in self._with("skipped").items() if why != "deselected"]
        idle = [Fact("tests", "at least one that runs", "all were skipped")] * bool(
            skipped and not self._with("passed")
        )
        return self.failures() or self.cut_short("tests") or idle

    def failures(self) -> list[Fact]:
        return _few([self._failure(test, text) for test, text in sorted(self._with("failed").items())])

    def gaps(self, expect: int | Sequence[str], may_skip: Sequence[str]) -> list[Fact]:
        """What keeps a report with no failure from being a proof."""
        skipped = {test: why for test, why in self._with("skipped").items() if not _is_among(test, may_skip)}
        if skipped:
            return _few(
                [Fact(t, "a test that runs", self.plain(why) or "skipped") for t, why in sorted(skipped.items())]
            )
        passed, seen = self._with("passed"), Counter(test.partition("[")[0] for test in self._tests)
        facts = [
            Fact(test, "a test that runs", f"{seen[test]} of its {cases} cases ran" if seen[test] else "it did not run")
            for test, cases in self.brief["expected"].items()
            if seen[test] < cases and not _is_among(test, may_skip)
        ]
        if not isinstance(expect, int):
            names = {name for test in passed for name in _spellings(test)}
            facts += [Fact(name, "a test that passes", "it did not run") for name in expect if name not in names]
        if not facts and len(passed) < (least := expect if isinstance(expect, int) else 1):
            facts.append(Fact("tests", f"at least {least} passed", f"{len(passed)} passed"))
        if not facts and not expect and not self.brief["expected"]:
            facts.append(Fact("tests", "tests named as pytest's defaults have it, or `expect`", "neither"))
        return _few(facts or self._tampering())

    def _tampering(self) -> list[Fact]:
        wrong = {
            (f"{reason} fails its test" if reason else "a true assertion passes", self._canaries.get(name, "not run"))
            for name, reason in self.brief["canaries"].items()
            if self._canaries.get(name) != ("failed" if reason else "passed")
        }
        return [Fact("the test framework", f"left as it is, so that {want}", got) for want, got in sorted(wrong)[:1]]

    def _with(self, outcome: str) -> dict[str, str]:
        return {test: text for test, (each, text) in self._tests.items() if each == outcome}

    def _failure(self, test: str, text: str) -> Fact:
        """The line of the test that failed, what was raised, and where, if that was in the code under test."""
        text = text.replace(self.brief["workspace"] + "/", "")
        frames = [frame for frame in _FRAME.findall(text) if not re.match(r"/|\.\./|<|.*site-packages/", frame[0])]
        own = [frame for frame in frames if test.partition("::")[0].endswith(frame[0])]
        raised = re.findall(r"(?m)^E (.*)", text.rpartition("\n\nDuring handling of the above")[2])
        actual = self.plain("\n".join(raised) or text) or "it failed"
        if frames and frames[-1] not in own:
            actual += "\n" + self.plain("(at {}:{}: {})".format(*frames[-1]))
        return Fact(self.plain(test), self.plain(own[-1][2]) if own else "a test that passes", actual)

    def plain(self, text: str, *, last: bool = False) -> str:
        """Its first or last lines, less what differs from run to run."""
        text = text[-20_000:] if last else text[:20_000]
        temporary = re.escape(posixpath.dirname(self.brief["temporary"]))
        text = re.sub(rf"(?<![\w.]){temporary}/[\w.-]+", "<tmp>", text.replace(self.brief["workspace"] + "/", ""))
        text = re.sub(r"(?<= at )0x[0-9a-f]+|(?<= id=')\d+|(?<=\.\.\.)[ atx0-9a-f]{5,}(?=>)", "..", text)
        text = re.sub(r" in \d+\.\d+ ?m?s\b| \(\d+(\.\d+)? ?m?s\)", "", text)
        stripped = (line.strip() for line in text.splitlines())
        lines = list(dict.fromkeys(line for line in stripped if line and not _NOISE.match(line)))
        kept = "\n".join(lines[-_MOST_LINES:] if last else lines[:_MOST_LINES])
        return kept[:_MOST_CHARS].encode(errors="replace").decode() + "..." * (len(kept) > _MOST_CHARS)


def _spellings(test: str) -> Iterator[str]:
    """`a.py::B::c[1]` is also `B::c[1]` and `c[1]`, and each of them without the case."""
    name, bracket, case = test.partition("[")
    parts = name.split("::")
    for start in range(len(parts)):
        yield from ("::".join(parts[start:]) + ending for ending in ("", bracket + case))


def _is_among(test: str, patterns: Sequence[str]) -> bool:
    """A file or a class stands for all of its tests."""
    return any(
        name == pattern or name.startswith(f"{pattern}::") or fnmatchcase(name, pattern.replace("[", "[[]"))
        for pattern in patterns
        for name in _spellings(test)
    )


def _few(facts: list[Fact]) -> list[Fact]:
    more = len(facts) - _MOST_FACTS
    return facts[:_MOST_FACTS] + [Fact("tests", "all to pass", f"{more} more did not")] * (more > 0)
