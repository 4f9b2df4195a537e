"""The words for facts and history entries, and making any text safe for a terminal."""

import re
from dataclasses import replace
from typing import Any

from replan.planner.evidence import Fact
from replan.planner.plan.actions import describe
from replan.planner.plan.expressions import as_text
from replan.planner.run.item_states import told_state
from replan.planner.run.messages import Entry
from replan.views.model import facts_of
from replan.views.units import count

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RESULTS = {
    "verified": "passed",
    "unmet": "could not start",
    "failed": "failed",
    "unknown": "could not be judged",
    "died": "died with no result",
    "in_doubt": "died, and may have had its effect",
    "cancelled": "was cancelled",
    "rehearsed": "passed in the sandbox, on the proposer's code",
    "unboxed": "was held back, since no sandbox can start",
}
_FATES = {
    "passed": "passed",
    "failed": "failed at {level}",
    "unknown": "could not be judged at {level}",
    "duplicate": "is the same as candidate {same_as}",
    "unchecked": "was left unchecked",
    "checking": "awaits its checks",
    "judging": "is with the judges",
}
_STOPS = {
    "certified": "the search stopped at a certified candidate",
    "depth": "the strategy allows no more",
    "plateau": "they had stopped improving",
    "gave up": "the proposer gave up",
    "outage": "the proposer is out of service",
    "generate.tokens": "generate.tokens allows no more",
}


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def fact_text(fact: Fact) -> str:
    if fact.expected is None:
        return f"{fact.where}: {as_text(fact.actual)}"
    return f"{fact.where}: expected {as_text(fact.expected)}, got {as_text(fact.actual) or 'nothing'}"


def indented(text: str, by: int, most: int | None = None) -> str:
    """Text that may have several lines, under a heading. With `most`, only its first line and last few."""
    first, *rest = printable(text).rstrip().split("\n")
    if most and len(rest := [line for line in rest if line.strip()]) > most:
        rest = ["...", *rest[-most:]]
    return "\n".join([" " * by + first, *((" " * (by + 2) + line).rstrip() for line in rest)])


def stop_text(why: str) -> str:
    return _STOPS.get(why, f"budget.{why} allows no more")


def fate_text(candidate: dict[str, Any]) -> str:
    marks = "".join(f", {key} {candidate[key]:g}" for key in ("score", "rating") if candidate.get(key) is not None)
    return _FATES[candidate["fate"]].format_map(candidate) + marks


def _check_lines(check: dict[str, Any]) -> list[str]:
    """A sealed check's facts are nowhere else, since an entry's own may go to a proposer."""
    sealed = check["facts"] if check["stage"] == "sealed" else ()
    return [f"{check['stage']} {check['check']}: {check['verdict']}", *(fact_text(Fact(**fact)) for fact in sealed)]


def details(entry: Entry) -> list[str]:
    """The facts and evidence to show under an entry."""
    evidence: dict[str, Any] = entry.data.get("evidence", {})
    return [
        *(fact_text(fact) for fact in (facts_of(entry) if entry.kind != "failed" else ())),
        *(line for check in evidence.get("checks", ()) for line in _check_lines(check)),
        *(f"{path}: sha256 {digest}" for path, digest in evidence.get("digests", {}).items()),
        *(f"changes:\n{diff}" for diff in [evidence.get("changes")] if diff),
        *(f"note: {note}" for note in evidence.get("notes", ())),
    ]


def _gist(reply: dict[str, Any]) -> str:
    files = reply.get("files")
    writes = f"writes {', '.join(map(as_text, files))}" if files and isinstance(files, list) else ""
    answers = f"answers {as_text(reply['output'])}" if "output" in reply else ""
    return "; ".join(filter(None, (writes, answers))) or as_text(reply)


class Teller:
    """Takes a history in order, and leaves out what a search would otherwise say twice."""

    def __init__(self) -> None:
        self._told: dict[str | None, set[str]] = {}
        """The facts that each node's latest `generate` search has given."""
        self._generating: set[int] = set()
        self._rehearsed: set[int] = set()
        self._asked: set[str | None] = set()
        """The nodes whose attempts now judge answers."""

    def __call__(self, entry: Entry) -> Entry | None:
        data, generated = entry.data, entry.data.get("search") in self._generating
        match entry.kind:
            case "search":
                self._generating.add(data["search"])
                self._told[entry.node] = set()
            case "vetted" if "evidence" not in data:
                self._rehearsed.add(data["search"])
                return None
            case "sample" if generated and (data["request"] == "judge") == ("reply" in data):
                return None  # Its candidate's entry has the marks, or the flaw.
            case "candidate" if not generated and "vet" not in data and data["fate"] != "duplicate":
                return None  # It is refused or taken, in an entry of its own.
            case "chosen" if data["candidate"] is None or not (generated or data["search"] in self._rehearsed):
                return None  # The entry that follows says as much.
            case "item" if "opened" in data:
                self._asked.add(entry.node)
            case "attempt" if entry.node in self._asked:
                return replace(entry, data=data | {"of_answer": True})
            case "executing" if data["step"] == "act":
                self._asked.discard(entry.node)
                self._told.pop(entry.node, None)
        if (told := self._told.get(entry.node)) is None or not data.get("facts"):
            return entry
        texts = list(map(fact_text, facts_of(entry)))
        if entry.kind == "candidate":  # Half of a report would mislead.
            fresh = [] if told.issuperset(texts) else data["facts"]
        else:
            fresh = [fact for fact, text in zip(data["facts"], texts, strict=True) if text not in told]
        told.update(texts)
        return replace(entry, data=data | {"facts": fresh, "as_before": not fresh})


def sentence(entry: Entry) -> str:
    data = entry.data
    why = f": {data['note']}" if data.get("note") else ""
    match entry.kind:
        case "status":
            return str(data["status"])
        case "stopping":
            return f"stopped by {data['who']}{why}"
        case "attempt" if data.get("of_answer"):
            return "the answer failed" if data["result"] == "failed" else "the checks left the answer unsettled"
        case "executing" if data["step"] == "act" and data["attempt"] > 1:
            return f"executing, attempt {data['attempt']}"
        case "verified" if override := data.get("override"):
            return f"accepted by {override['who']}, not by its checks"
        case "verified" if data.get("skipped"):
            return "skipped"
        case "verified" if data.get("reused"):
            return "reused"
        case "try":
            return f"the proposer has a try at a {data['request']}"
        case "sample":
            said = f"no reply: {data['flaw']}" if "flaw" in data else as_text(data["reply"])
            if data["request"] == "generate" and "reply" in data:
                said = _gist(data["reply"])
            cost = f" ({data['tokens']:,} tokens)" if data["tokens"] else ""
            what = {"generate": "candidate", "judge": "a judge on candidate"}.get(data["request"])
            what = f"{what} {data['candidate']}" if what else f"sample for a {data['request']}"
            return f"{what}{cost}: {said[:300]}{'...' * (len(said) > 300)}"
        case "search":
            return f"searches by {data['strategy']}"
        case "vetted":
            return f"candidate {data['candidate']} was checked in {data['seconds']:g} s"
        case "candidate":
            again = ", as an earlier one did" if data.get("as_before") else ""
            return f"candidate {data['candidate']} {fate_text(data)}{again}"
        case "chosen":
            what = "no candidate" if data["candidate"] is None else f"candidate {data['candidate']}"
            return f"{what} is chosen" + ("" if data["why"] == "certified" else f": {stop_text(data['why'])}")
        case "item":
            after = f", after {count(data['tries'], 'failed answer')}" * bool(data["tries"])
            return "waits for an answer" if "opened" in data else f"is {told_state(data)}{after}"
        case "kept":
            return "the proposer's bridge is kept"
        case "bridge" if data.get("taken_back"):
            return "the proposer's bridge is taken back" + (f", with {', '.join(data['drop'])}" if data["drop"] else "")
        case "undo":
            return "undone" if data["undone"] else "not undone"
        case "notified":
            return f"notify[{data['target']}] was {'' if data['delivered'] else 'not '}told of {data['id']}"
        case "attempt":
            return f"attempt {data['attempt']} {_RESULTS[data['result']]}"
        case "expanded":
            return f"has {data['items']:,} items"
        case "retry":
            return f"retry {data['retry']} in {data['pause']:g} s"
        case "quarantined":
            return f"quarantined {describe(data['action'])}"
        case "repair":
            source = "a fallback" if data["origin"] == "author" else f"the {data['origin']}'s action"
            return f"tries {source}, {describe(data['action'])}"
        case "replan":
            return f"tries alternative {data['alternative']} of {data['of']}"
        case "refused":
            return "refused"
        case "bridge":
            parts = (("sets", data["nodes"]), ("drops", data["drop"]))
            return "bridge " + (
                "; ".join(f"{verb} {', '.join(ids)}" for verb, ids in parts if ids) or "changes nothing"
            )
        case "escalated":
            return f"needs a person: {data['id']} ({data['reason']})"
        case "answered":
            return f"{data['id']} answered --{data['choice']} by {data['who']}{why}"
        case "withdrawn":
            return f"{data['id']} withdrawn: {data['why']}"
    return entry.kind
