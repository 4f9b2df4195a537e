"""When a search stops. In order of priority: at a ceiling, at a certified candidate, or when it no longer gains."""

from replan.planner.plan.selection import Generate
from replan.planner.run.candidates import Candidate, Search
from replan.planner.sampling.strategies import merit


def reason(search: Search, how: Generate, *, has_more: bool) -> str | None:
    """Why no further batch is drawn. `has_more` is whether the strategy would like one."""
    if search.ceiling:
        return search.ceiling
    if any(is_certified(each, how) for each in search.candidates.values()):
        return "certified"
    if search.candidates and all(each.gave_up for each in search.candidates.values()):
        return "gave up"
    return "depth" if not has_more else "plateau" if has_stalled(search, how) else None


def is_certified(candidate: Candidate, how: Generate) -> bool:
    reaches = how.target is None or (candidate.score is not None and candidate.score >= how.target)
    return candidate.fate == "passed" and reaches


def has_stalled(search: Search, how: Generate) -> bool:
    drawn = [search.candidates[index] for index in sorted(search.candidates)]
    before, window = drawn[: -how.window], drawn[-how.window :]
    if not before:
        return False
    scored = any(each.score is not None for each in drawn)  # Then only scores are on one scale.
    old, new = (
        max((m for each in part if (m := each.score if scored else merit(each)) is not None), default=None)
        for part in (before, window)
    )
    if old is None or new is None:
        return new is None
    return new - old <= how.min_gain * sum(each.tokens for each in window) / 1000
