"""The checks of gate.yaml. Each gets the submission as `output`: {"email": ..., "source": ...}."""

import json
import re
from collections.abc import Callable, Sequence
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from replan import Fact, NoReply, Verdict, fetch

ATOM = r"[a-z0-9_%+'-]+"
ADDRESS = re.compile(rf"{ATOM}(\.{ATOM})*@([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*[a-z0-9]")
PLACEHOLDER_NAMES = {
    *("example", "test", "user", "name", "yourname", "your.name", "youremail", "john.doe", "jane.doe"),
    *("firstname.lastname", "first.last", "noreply", "no-reply", "donotreply", "do-not-reply"),
}
PLACEHOLDER_DOMAINS = {"example.com", "example.org", "example.net", "domain.com", "yourdomain.com", "yourcompany.com"}
FREE_MAIL = {
    *("gmail.com", "googlemail.com", "outlook.com", "hotmail.com", "live.com", "yahoo.com", "icloud.com", "aol.com"),
    *("proton.me", "protonmail.com", "gmx.de", "gmx.net", "web.de", "mail.com", "qq.com", "freemail.example"),
}

Submission = dict[str, object]
Resolver = Callable[[str], list[str] | None]
"""Gives a domain's mail servers, or None when DNS does not answer."""


def email(output: Submission) -> str:
    return str(output["email"]).lower()


def domain(output: Submission) -> str:
    return email(output).rpartition("@")[2]


def require(holds: object, where: str, expected: str, actual: object) -> Verdict:
    return Verdict.of([] if holds else [Fact(where, expected, actual)])


def well_formed(output: Submission) -> Verdict:
    fits = len(email(output)) <= 254 and ADDRESS.fullmatch(email(output))
    return require(fits, "email", "one address of the form name@domain, and nothing else", output["email"])


def no_placeholder(output: Submission) -> Verdict:
    real = email(output).partition("@")[0] not in PLACEHOLDER_NAMES and domain(output) not in PLACEHOLDER_DOMAINS
    return require(real, "email", "an address that somebody reads, not a placeholder", output["email"])


def matches_website(output: Submission, website: str) -> Verdict:
    """Free mail passes here, since `not_free_mail` sends it to a person."""
    site = (urlsplit(website if "//" in website else f"//{website}").hostname or "").removeprefix("www.")
    if not site:
        return Verdict("unknown", [Fact("website", "the company's website in the list", website)])
    own = f".{domain(output)}".endswith(f".{site.encode('idna').decode()}")
    return require(own or domain(output) in FREE_MAIL, "email", f"an address at {site}", output["email"])


def not_free_mail(output: Submission) -> Verdict:
    return require(domain(output) not in FREE_MAIL, "email", "the company's own domain, not free mail", domain(output))


class Page(HTMLParser):
    """What a reader can see on a page, and where its mailto links lead."""

    INLINE = frozenset({"b", "i", "u", "em", "strong", "span", "wbr"})

    def __init__(self, html: str) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.unseen = False
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self.unseen = tag in ("script", "style")
        if (link := (dict(attrs).get("href") or "").strip()).lower().startswith("mailto:"):
            self.parts.append(f" {unquote(link.partition('?')[0])} ")

    def handle_endtag(self, tag: str) -> None:
        self.unseen = False
        self.parts.append("" if tag in self.INLINE else " ")

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self.unseen else data)

    def addresses(self) -> set[str]:
        """Whole ones: sale@shop.example is not on a page that shows wholesale@shop.example."""
        words = re.findall(r"[\w.%+'@-]+", "".join(self.parts).lower())
        return {word.strip(".'") for word in words if "@" in word}


def on_source_page(output: Submission, allow_hosts: Sequence[str] = ()) -> Verdict:
    source = str(output["source"])
    if email(output) in unquote(source).lower():  # A search page shows whatever it is asked for.
        return require(False, "source", "a URL that does not itself hold the address", source)
    try:
        reply = fetch(source, allow_hosts=allow_hosts)
    except NoReply as silence:
        return silence.verdict
    if facts := reply.status_facts(()):
        return Verdict("unknown" if reply.status in (401, 403, 408, 429) or reply.status >= 500 else "fail", facts)
    if reply.text is None:
        return Verdict("unknown", [Fact(source, "a page small enough to read", "a larger one")])
    found = Page(reply.text).addresses()
    return require(email(output) in found, source, f"a page that shows {email(output)}", sorted(found)[:10] or "none")


def ask_dns(name: str) -> list[str] | None:
    import dns.exception
    import dns.resolver

    try:
        return [str(record.exchange) for record in dns.resolver.resolve(f"{name}.", "MX", lifetime=5)]
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    except dns.exception.DNSException:
        return None


def from_zone(zone: str) -> Resolver:
    """A resolver that answers from a JSON file beside this one."""
    records = json.loads((Path(__file__).parent / zone).read_text(encoding="utf-8"))
    return lambda name: records.get(name, [])


def takes_mail(output: Submission, zone: str | None = None, resolver: Resolver = ask_dns) -> Verdict:
    servers = (from_zone(zone) if zone else resolver)(domain(output))
    if servers is None:
        return Verdict("unknown", [Fact(domain(output), "an answer from DNS", "none")])
    # A lone dot is how a domain says that it takes no mail.
    return require(set(servers) - {"."}, domain(output), "an MX record that names a mail server", "none")
