"""The words for facts and history entries, and making any text safe for a terminal."""

import re
from typing import Any

from replan.planner.evidence import Fact
from replan.planner.plan.actions import describe
from replan.planner.plan.expressions import as_text
from replan.planner.run.messages import Entry
from replan.views.model import facts_of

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


def details(entry: Entry) -> list[str]:
    """The facts and evidence to show under an entry."""
    evidence: dict[str, Any] = entry.data.get("evidence", {})
    return [
        *(fact_text(fact) for fact in (facts_of(entry) if entry.kind != "failed" else ())),
        *(f"{check['stage']} {check['check']}: {check['verdict']}" for check in evidence.get("checks", ())),
        *(f"{path}: sha256 {digest}" for path, digest in evidence.get("digests", {}).items()),
        *(f"changes:\n{diff}" for diff in [evidence.get("changes")] if diff),
        *(f"note: {note}" for note in evidence.get("notes", ())),
    ]


def sentence(entry: Entry) -> str:
    data = entry.data
    why = f": {data['note']}" if data.get("note") else ""
    match entry.kind:
        case "status":
            return str(data["status"])
        case "stopping":
            return f"stopped by {data['who']}{why}"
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
            cost = f" ({data['tokens']:,} tokens)" if data["tokens"] else ""
            what = {"generate": "candidate", "judge": "a judge on candidate"}.get(data["request"])
            what = f"{what} {data['candidate']}" if what else f"sample for a {data['request']}"
            return f"{what}{cost}: {said[:300]}{'...' * (len(said) > 300)}"
        case "search":
            return f"searches by {data['strategy']}"
        case "vetted":
            return f"candidate {data['candidate']} was checked in {data['seconds']:g} s"
        case "candidate":
            marks = "".join(f", {key} {data[key]:g}" for key in ("score", "rating") if key in data)
            return f"candidate {data['candidate']} {_FATES[data['fate']].format_map(data)}{marks}"
        case "chosen":
            what = "no candidate" if data["candidate"] is None else f"candidate {data['candidate']}"
            return f"{what} is chosen; the search stopped at: {data['why']}"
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
