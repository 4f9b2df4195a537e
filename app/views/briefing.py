"""A dossier as text, as Markdown, and as a short notice.

Both formats are drawn from one list of blocks. In Markdown, whatever came from a plan or a command
stands inside a code fence, so that it can never become a link, a tag or a heading.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from replan.activities.ledger.store import Ledger
from replan.planner.plan.expressions import as_text
from replan.planner.run.messages import CANDIDATE, DONE_WHEN, REQUIRES, Entry
from replan.views.asks import asked_lines
from replan.views.dossier import Dossier, Link, Option, dossier
from replan.views.funnel import cost_texts, funnel_line, funnel_lines, result_text
from replan.views.reasons import SEARCH_ANSWERS
from replan.views.searches import LEVELS, Search
from replan.views.units import clock, count
from replan.views.words import details, fact_text, fate_text, indented, one_line, printable

_LINKS, _TRIED, _NAMED, _LINE, _LINK_LINES = 8, 15, 12, 200, 8
_NOTICE_FACTS, _NOTICE_LINE, _CANDIDATES = 3, 120, 8
_NOTICE_QUESTION = 6


@dataclass(frozen=True)
class _Section:
    heading: str
    """Only our own words."""
    lines: list[str] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)


def as_plain_text(found: Dossier) -> str:
    return f"{title(found)}\n\n{_text(list(_sections(found)))}"


def as_markdown(found: Dossier) -> str:
    # No id holds a backtick, so the title cannot leave its code span.
    return f"# `{title(found)}`\n\n{_markdown(list(_sections(found)), '## {}')}"


def notice(ledger: Ledger, run_id: str, escalation_id: str) -> tuple[str, str, str]:
    """A title, a Markdown body and a text body, each short enough for a chat message."""
    found = dossier(ledger, run_id, escalation_id)
    subject = [_cut(line, _NOTICE_LINE) for line in _subject(found)[:3]]
    if found.asked:
        *question, answer = asked_lines(found.asked)
        subject = [_cut(line, 2 * _NOTICE_LINE) for line in (*question[:_NOTICE_QUESTION], answer)]
    facts = [_cut(one_line(fact_text(fact)), 2 * _NOTICE_LINE) for fact in found.facts[:_NOTICE_FACTS]]
    tally = f"{count(found.attempts, 'attempt')}; {count(found.blocked_total, 'node')} blocked"
    flags = [option.command[option.command.index(f" --{option.answer}") + 1 :] for option in found.options]
    resolve = f"replan resolve {found.run} {found.id} {' | '.join(flags)}"
    steps = [f"replan dossier {found.run} {found.id}", _closing(found)[0] if found.answer else resolve]
    if found.search or found.asked:  # What these do there cannot be guessed from their names.
        steps += [f"--{o.answer}: {o.effect}" for o in found.options if o.answer in SEARCH_ANSWERS]
    sections = [
        _Section(_why(found), [*subject, *([funnel_line(found.search)] if found.search else []), tally]),
        _Section("Facts", facts),
        _Section("Read more" if found.answer else "Read more, then answer", steps),
    ]
    return title(found), _markdown(sections, "**{}**"), _text(sections)


def title(found: Dossier) -> str:
    names = {DONE_WHEN: "the finish line", REQUIRES: None}
    subject = names.get(found.node or "", found.node)
    standing = f"was {found.answer['kind']}" if found.answer else "needs a person"
    return one_line(f"{found.run} {found.id} {standing}: {found.reason}" + (f" at {subject}" if subject else ""))


def _why(found: Dossier) -> str:
    return found.meaning[:1].upper() + found.meaning[1:]


def _cut(text: str, most: int = _LINE) -> str:
    """Both ends of a long text: the start names it, and the end of a log says what went wrong."""
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[-(most - most // 3 - 5) :]}"


def _subject(found: Dossier) -> list[str]:
    rows = [("goal", found.goal), ("node", found.node_goal and f"{found.node}: {found.node_goal}")]
    rows += [(key, as_text(value)) for key, value in found.action.items() if not found.asked]
    return [f"{name + ':':7} {one_line(value)}" for name, value in rows if value]


def _sections(found: Dossier) -> Iterator[_Section]:
    # What a person is asked to approve is never cut short.
    subject = _subject(found) if found.reason == "approval" else [_cut(line) for line in _subject(found)]
    subject += [f"effect: {found.effect}"] if found.effect else []
    subject = [*(asked_lines(found.asked) if found.asked else ()), *subject]
    yield _Section(_why(found), [*subject, f"in:     {one_line(found.workspace)}", f"since:  {clock(found.at)}"])
    most = None if found.search and found.reason == "review" and found.search.winner is not None else 12
    yield _Section("Facts", [indented(fact_text(fact), 0, most=most) for fact in found.facts])
    if found.search:
        yield _Section("Search", list(_search(found.search)))
        yield _Section("Candidates, from the one that climbed highest", list(_candidates(found, found.search)))
    yield _Section("Tried", list(_tried(found)))
    yield _Section("Spent by the whole run", [_spent(found)])
    yield _Section("Blocked", [_listed(found.blocked, found.blocked_total) or "nothing else"])
    yield _Section("Evidence that leads here", list(_evidence(found)))
    yield _Section("Look closer", list(_look_closer(found)))
    # Last, so that in a terminal it is what stands above the prompt.
    yield _Section("Answer", _closing(found)) if found.answer else _Section("Answer with one of", options=found.options)


def _closing(found: Dossier) -> list[str]:
    answer = found.answer or {}
    given = [f"{key}: {one_line(as_text(answer[key]))}" for key in ("run", "budget") if key in answer]
    return [_cut(f"{clock(answer['at'])}  {one_line(answer['text'])}", 2 * _LINE), *given]


def _search(search: Search) -> Iterator[str]:
    yield f"{search.strategy}: {result_text(search)}"
    yield from funnel_lines(search)
    yield from (f"{name}: {text}" for name, text in cost_texts(search.cost).items() if text != "none")


def _candidates(found: Dossier, search: Search) -> Iterator[str]:
    ranked = sorted(search.candidates.values(), key=lambda c: (c.index != search.winner, -LEVELS.index(c.level)))
    told = {tuple(map(fact_text, found.facts)): "see Facts"}
    for each in ranked[:_CANDIDATES]:
        sealed, parents = found.sealed.get(each.index), ", ".join(map(str, each.parents))
        texts = tuple(map(fact_text, sealed.facts if sealed else each.facts))
        same = next((where for known, where in told.items() if texts and set(texts) <= set(known)), None)
        line = f"{each.index}{f' (from {parents})' * bool(parents)} {fate_text(asdict(each))}"
        yield f"{line} ({same})" if same else line
        if not same:
            told[texts] = f"as {each.index} did"
            yield from (indented(text, 2, most=3) for text in texts[:4])
    if more := len(ranked[_CANDIDATES:]):
        yield f"... and {more:,} more"


def _tried(found: Dossier) -> Iterator[str]:
    shown, known = found.tried[-_TRIED:], {fact_text(fact) for fact in found.facts}
    if earlier := found.tried_total - len(shown):
        yield f"... {earlier:,} earlier"
    told: dict[tuple[str, ...], str] = {}
    for event in shown:
        other = f"{event.node}: " if event.node and event.node != found.node else ""
        line = _cut(one_line(f"{clock(event.at)[-8:]}  {other}{event.text}"))
        if event.details and known.issuperset(event.details):
            yield f"{line} (see Facts)"
        elif event.details and tuple(event.details) in told:
            yield f"{line} (as when {told[tuple(event.details)]})"
        else:
            told[tuple(event.details)] = _cut(one_line(other + event.text))
            yield line
            yield from (indented(_cut(detail, 2 * _LINE), 10, most=3) for detail in event.details[:4])


def _spent(found: Dossier) -> str:
    """`repairs` is a ceiling for each node, so the run's total is not set against it."""
    parts = []
    for key, value in asdict(found.spent).items():
        ceiling = found.budget.get(key) if key != "repairs" else None
        if isinstance(value, int | float) and value:
            parts.append(f"{key} {round(value, 4):,}" + (f" of {ceiling:,}" if ceiling is not None else ""))
    return ", ".join(parts) or "no repairs, replans or tokens"


def _listed(names: list[str], total: int) -> str:
    shown = names[:_NAMED]
    return one_line(", ".join(shown)) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def _evidence(found: Dossier) -> Iterator[str]:
    shown = found.evidence[:_LINKS]
    for link in shown:
        yield _cut(one_line(f"{link.node}: {_standing(link)}" + (f" ({link.goal})" if link.goal else "")))
        evidence = {"checks": link.checks, "digests": link.digests, "notes": link.notes}
        lines = details(Entry(0, 0, link.node, "verified", {"evidence": evidence}))
        yield from (f"  {_cut(one_line(line))}" for line in lines[:_LINK_LINES])
        if len(lines) > _LINK_LINES:
            yield f"  ... and {len(lines) - _LINK_LINES:,} more"
    if more := found.evidence_total - len(shown):
        overrides = found.overrides_total - sum(bool(link.override) for link in shown)
        yield f"... and {more:,} more, " + (f"{overrides:,} of them overrides" if overrides else "with no override")


def _standing(link: Link) -> str:
    if link.override:
        why = f": {link.override['note']}" if link.override.get("note") else ""
        return f"OVERRIDE, accepted by {link.override['who']} and not by its checks{why}"
    if link.skipped:
        return "skipped"
    if link.items is not None:
        return f"{count(link.items, 'item')} done"
    return "verified" if link.checks else "verified, with no check but its action's success"


def _look_closer(found: Dossier) -> Iterator[str]:
    if found.node and found.tried:
        for command in ("logs", "history"):
            whose = CANDIDATE if found.search and command == "logs" else found.node
            yield one_line(shlex.join(["replan", command, found.run, whose]))
        if found.search:
            yield one_line(shlex.join(["replan", "export", found.run, "--node", found.node]))
    else:
        yield f"replan status {found.run}"
    if found.others:
        yield f"replan dossier {found.run} {found.others[0]}  # also open: {_listed(found.others, len(found.others))}"


def _text(sections: list[_Section]) -> str:
    blocks = []
    for section in sections:
        lines = [part for line in section.lines for part in line.split("\n")]
        width = max((len(option.command) for option in section.options), default=0)
        lines += [f"{option.command:{width}}  # {option.effect}".rstrip(" #") for option in section.options]
        if lines:
            blocks.append("\n".join([section.heading, *(f"  {line}" for line in lines)]))
    return printable("\n\n".join(blocks))


def _markdown(sections: list[_Section], heading: str) -> str:
    blocks = []
    for section in sections:
        if section.lines or section.options:
            blocks.append(heading.format(section.heading))
        if section.lines:
            blocks.append(_fenced("\n".join(section.lines), "text"))
        for option in section.options:
            blocks += [f"**{option.answer}**: {option.effect}".rstrip(": "), _fenced(option.command, "sh")]
    return printable("\n\n".join(blocks))


def _fenced(text: str, language: str) -> str:
    """Chat services end a block at any three backticks, however long its fence, so none are left side by side."""
    return f"```{language}\n{re.sub('`(?=``)', '` ', text)}\n```"
