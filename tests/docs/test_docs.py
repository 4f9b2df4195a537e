"""The manual's plans load, and what it draws, names and links to is there."""

import re

from docs.manual import PAGES, blocks, each_page, prose

from replan.planner.plan.load import load_bridge, load_plan
from replan.planner.run.states import TRANSITIONS
from support.cli import ROOT, outputs
from support.clone import sh

README = ROOT / "README.md"


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_whole_plan_and_bridge_loads(page):
    for text in blocks(page, "yaml"):
        if "# a bridge" in text:
            load_bridge(text, page.name)
        elif re.search(r"^nodes:", text, re.MULTILINE):
            load_plan(text, page.name)


@each_page
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_first_plan_recovers_by_its_fallback(cli):
    status = cli.run(blocks(README, "yaml")[0])
    assert (status["status"], outputs(status)["count"], status["spent"]["repairs"]) == ("verified", 2, 1)


def test_the_readme_shows_the_example_file():
    assert blocks(README, "python")[0] == (ROOT / "examples/orders.py").read_text()


def test_the_state_diagram_is_the_transition_table():
    (diagram,) = blocks(ROOT / "docs/recovery.md", "mermaid")
    drawn = {(old, new): why for old, new, why in re.findall(r"(\w+) --> (\w+): (.+)", diagram)}
    assert drawn == TRANSITIONS


def test_every_setting_that_the_manual_names_is_in_the_code():
    code = sh("git", "grep", "-ho", "REPLAN_[A-Z_]*", "--", "*.py", ":!tests/docs", cwd=ROOT).split()
    assert {name for page in PAGES for name in re.findall(r"REPLAN_[A-Z_]+", page.read_text())} <= set(code)


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\]\((docs/\w+\.md)\)", prose(README))) == {f"docs/{p.name}" for p in ROOT.glob("docs/*.md")}
