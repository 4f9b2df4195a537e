"""One HTTP exchange, for the `http` action, the `http` check, and a user's check of a submitted URL."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from replan.planner import limits
from replan.planner.evidence import Fact, Verdict
from replan.planner.plan.expressions import as_text, template

if TYPE_CHECKING:
    import httpx

    from replan.activities.attempts.scope import Scope

SUBMITTED_BYTES = 8 * limits.MB
"""The most that is read of a page whose URL was submitted."""
_SUBMITTED_SECONDS = 30.0
_PAST_THE_HOST = re.compile(r"(?i)https?://[^/?#]+[/?#]")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_MAY_BE_REDIRECTED = {"accept", "authorization", "idempotency-key", "user-agent"}
"""httpx drops Authorization when a redirect leaves the origin, but would pass on a header like X-Api-Key."""


class NoReply(Exception):
    def __init__(self, fact: Fact, *, sent: bool, malformed: bool = False) -> None:
        self.fact = fact
        self.sent = sent
        """The server may have received the request."""
        self.malformed = malformed
        """The URL is at fault, so that asking again is of no use."""

    def __str__(self) -> str:
        return f"{self.fact.where}: {self.fact.actual}"

    @property
    def verdict(self) -> Verdict:
        return Verdict("fail" if self.malformed else "unknown", [self.fact])


@dataclass(frozen=True)
class Reply:
    where: str
    status: int
    text: str | None
    """None if the body is past the output limit or, from a submitted URL, past `SUBMITTED_BYTES`."""
    is_json: bool

    def status_facts(self, good: tuple[int, ...]) -> list[Fact]:
        if self.status in (good or range(200, 300)):
            return []
        expected = " or ".join(map(str, good)) or "2xx"
        return [Fact(self.where, f"status {expected}", f"status {self.status}: {self.text or ''}".rstrip(": "))]


def _address(scope: "Scope", url: str) -> str:
    """Fill a URL. A value at the start is a URL itself; any other is percent-encoded, so it stays one part."""
    filled = ""
    for part in template(url):
        text = part if isinstance(part, str) else as_text(part.value(scope.lookup))
        if filled and not isinstance(part, str):
            text = quote(text, safe=":") if text.strip(".") else text.replace(".", "%2E")
        filled += text
    return filled


def _allowed(scope: "Scope", url: str) -> list[str] | None:
    """The `allow_hosts` of the submissions that choose this URL's host. None if none does."""
    asks, before, read = scope.attempt.submitted or {}, "", set[object]()
    for part in template(url):
        if _PAST_THE_HOST.match(before):
            break
        before += part if isinstance(part, str) else "x"
        for path in () if isinstance(part, str) else part.paths:
            read.add(f"nodes.{path[1]}" if path[0] == "nodes" else path[0])
    found = [asks[id] for id in asks if id in read]
    return [host for hosts in found for host in hosts] if found else None


def exchange(
    scope: "Scope", method: str, url: str, headers: dict[str, str], timeout: float | None, **body: Any
) -> Reply:
    """`url` is a template. If a submission chooses its host, only a public or an allowed one is reached."""

    def pulse() -> None:
        scope.bench.control.check(would_be_lost=True)

    allowed, url = _allowed(scope, url), _address(scope, url)
    if allowed is not None:
        return _guarded(method, url, headers, timeout, allowed, pulse, body)
    return _exchange(nullcontext(scope.bench.http), method, url, headers, timeout, limits.OUTPUT_BYTES, pulse, body)


def fetch(url: str, *, allow_hosts: Sequence[str] = (), timeout: float = 10) -> Reply:
    """GET a submitted URL in a `call` check, under the same guard as a gate's `http` check.

    Raises NoReply, whose `verdict` is a fail for a URL that is refused, and unknown for a server that is down.
    """
    return _guarded("GET", url, {}, timeout, allow_hosts, lambda: None, {})


def _guarded(
    method: str,
    url: str,
    headers: dict[str, str],
    timeout: float | None,
    allow_hosts: Sequence[str],
    pulse: Callable[[], None],
    body: dict[str, Any],
) -> Reply:
    from replan.activities.attempts import reach

    client = reach.client([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts, timeout or _SUBMITTED_SECONDS)
    try:
        return _exchange(client, method, url, headers, timeout, SUBMITTED_BYTES, pulse, body)
    except reach.Refused as refusal:
        fact = Fact(f"{method} {url}", "a URL that leads to a public web page", str(refusal))
        raise NoReply(fact, sent=False, malformed=True) from None


def _exchange(
    opening: "AbstractContextManager[httpx.Client]",
    method: str,
    url: str,
    headers: dict[str, str],
    timeout: float | None,
    most: int,
    pulse: Callable[[], None],
    body: dict[str, Any],
) -> Reply:
    import httpx

    where = f"{method} {url}"
    deadline = timeout and time.monotonic() + timeout
    follow = method in SAFE_METHODS and {name.lower() for name in headers} <= _MAY_BE_REDIRECTED
    try:
        with (
            opening as client,
            client.stream(method, url, headers=headers, timeout=timeout, follow_redirects=follow, **body) as response,
        ):
            content = bytearray()
            for chunk in response.iter_bytes():
                pulse()
                content += chunk
                if len(content) > most:
                    return Reply(where, response.status_code, None, False)
                if deadline and time.monotonic() > deadline:
                    raise httpx.ReadTimeout("timed out")
            kind = response.headers.get("content-type", "").partition(";")[0].strip()
            text = content.decode(response.encoding or "utf-8", errors="replace")
            return Reply(where, response.status_code, text, kind.endswith(("/json", "+json")))
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError) as error:
        raise NoReply(Fact(where, "a valid request", str(error)), sent=False, malformed=True) from None
    except httpx.HTTPError as error:
        sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
        raise NoReply(Fact(where, "a reply", f"{type(error).__name__}: {error}"), sent=sent) from None
