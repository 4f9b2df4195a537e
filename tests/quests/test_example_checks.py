"""The checks of the two example gates, on their own fixtures. No test asks DNS."""

import os
import runpy
import subprocess
import sys

import dns.resolver
import pytest
import yaml

from replan.sheets import read
from support.cli import ROOT

CONTACTS, COVERAGE = ROOT / "examples/contacts", ROOT / "examples/coverage"


@pytest.fixture(scope="module")
def checks():
    return runpy.run_path(str(CONTACTS / "contact_checks.py"))


def test_the_contacts_gate_stops_each_submission_at_the_right_check(checks, site):
    for page in (CONTACTS / "fixtures/site").iterdir():
        site.replies[f"/{page.stem}"] = [(200, "text/html", page.read_text())]
    site.replies["/down"] = [(503, "text/plain", "later")]
    gate = yaml.safe_load((CONTACTS / "gate.yaml").read_text())
    companies = {item["id"]: item for item in read(CONTACTS / "companies.csv").items()}

    def judge(id, email, page):
        local = {"website": companies[id]["website"], "allow_hosts": [site.url.removeprefix("http://")]}
        for check in gate["post"][1:] + gate["review"]:
            name = check["call"].partition(":")[2]
            arguments = {key: local.get(key, value) for key, value in check.get("with", {}).items()}
            verdict = checks[name]({"email": email, "source": f"{site.url}/{page}"}, **arguments)
            if verdict.verdict != "pass":
                assert verdict.facts
                return f"{name} {verdict.verdict}"
        return "pass"

    cases = {
        ("001", "Wholesale@alder-looms.example", "alder-looms"): "pass",
        ("002", "hello@brightwater.example", "brightwater"): "pass",
        ("002", "repairs@brightwater.example", "brightwater"): "pass",
        ("001", "wholesale at alder-looms.example", "alder-looms"): "well_formed fail",
        ("001", "john.doe@alder-looms.example", "alder-looms"): "no_placeholder fail",
        ("001", "info@not-alder-looms.example", "alder-looms"): "matches_website fail",
        ("001", "sale@alder-looms.example", "alder-looms"): "on_source_page fail",
        ("001", "wholesale@alder-looms.example", "missing"): "on_source_page fail",
        (
            "001",
            "wholesale@alder-looms.example",
            "alder-looms?q=wholesale%40alder-looms.example",
        ): "on_source_page fail",
        ("001", "wholesale@alder-looms.example", "down"): "on_source_page unknown",
        ("003", "cobble.crumb@freemail.example", "cobble-crumb"): "not_free_mail fail",
        ("004", "office@dunlin.example", "dunlin"): "takes_mail fail",
        ("005", "books@ember-bindery.example", "ember-bindery"): "takes_mail unknown",
    }
    assert {case: judge(*case) for case in cases} == cases
    unlisted = checks["on_source_page"]({"email": "hello@brightwater.example", "source": f"{site.url}/brightwater"})
    assert unlisted.verdict == "fail"


@pytest.mark.parametrize(("error", "verdict"), [(dns.resolver.NXDOMAIN, "fail"), (dns.exception.Timeout, "unknown")])
def test_dns_that_is_down_is_not_a_domain_without_mail(checks, monkeypatch, error, verdict):
    def resolve(*_, **__):
        raise error

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    assert checks["takes_mail"]({"email": "a@b.example"}).verdict == verdict


ALL_SIZES = "[size_class(200, 9, 9), size_class(30, 20, 1), size_class(9, 9, 9)]"


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        (f"assert {ALL_SIZES} == ['freight', 'letter', 'parcel']", 0, "Every line of size_class is covered.\n"),
        (
            "assert size_class(30, 20, 1) == 'letter'",
            1,
            'shipping.py:20: return "freight"\nshipping.py:23: return "parcel"\n',
        ),
        (f"assert {ALL_SIZES}", 1, "Assert what it returns.\n"),
        (f"assert {ALL_SIZES} == []", 1, "The tests do not pass"),
    ],
    ids=["good", "partial", "asserts nothing", "failing"],
)
def test_the_coverage_gate(body, code, said):
    command = yaml.safe_load((COVERAGE / "gate.yaml").read_text())["post"][1]["cmd"]
    env = os.environ | {"FUNCTION": "size_class", "TEST": f"from shipping import *\ndef test_it():\n    {body}\n"}
    ran = subprocess.run([sys.executable, *command[1:]], cwd=COVERAGE, env=env, capture_output=True, text=True)
    assert ran.returncode == code
    assert said in ran.stdout
