"""A search in the console, in headless Chromium. The proposer is scripted."""

import json
import sys

import pytest
from console.conftest import browser, console, page  # noqa: F401
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
PROPOSER = f"""
import json, pathlib, sys, time
sample = json.load(sys.stdin)["sample"]
while sample == 2 and not pathlib.Path("go").exists():
    time.sleep(0.02)
print(json.dumps({{"files": {{["elsewhere", "a.txt", "a.txt"][sample]: ["", "bad", {MARKUP!r}][sample]}}}}))
"""


@pytest.mark.slow
def test_a_funnel_fills_as_the_search_runs_and_its_winner_is_accepted(cli, console, page):  # noqa: F811
    cli.write("scripted.py", PROPOSER)
    judges = [{"command": f"echo '{json.dumps({'answers': [turn > 0]})}' # {turn}"} for turn in range(3)]
    node = {
        "generate": {"prompt": "Write", "writes": "a.txt", "strategy": "feedback"},
        "sealed": [{"file": "a.txt", "contains": "img"}],
        "judges": {"questions": "Is it kind?", "models": judges},
    }
    process = cli.launch({"nodes": {"a": node}}, "--proposer", f"{sys.executable} scripted.py")
    page.get_by_role("link", name=cli.id, exact=True).click()
    page.locator('.box[data-key="a"]').click()
    flows = page.locator(".search .flow")
    expect(flows).to_have_text(["2 in, 1 passed, 1 failed", "1 in, 1 passed", "1 in, 0 passed, 1 failed"])
    cli.write("go", "")
    cli.finish(process, 3)

    expect(page.locator(".search .level")).to_have_text(["structure", "duplicates", "sealed", "judges"])
    expect(page.locator(".candidate .added").last).to_contain_text(MARKUP)
    expect(page.locator(".candidate")).to_contain_text("rating 0")
    expect(page.locator("main img")).to_have_count(0)
    page.locator(".candidate").get_by_role("button", name="candidate 1").click()
    expect(page.locator(".candidate .fact").first).to_contain_text("img")
    expect(page.locator(".case")).to_contain_text("Take in candidate 2 as shown")
    page.get_by_role("button", name="Accept…").click()
    page.get_by_role("button", name="Accept as an override").click()
    expect(page.locator(".title .badge")).to_have_text("verified")
    expect(page.locator(".search")).to_contain_text("a person accepted it")
    assert cli.lines("a.txt") == [MARKUP]
