"""The console as a person uses it, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from support.cli import states


def box(page, node):
    return page.locator(f'.box[data-key="{node}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


@pytest.mark.slow
def test_watch_a_run_fail_answer_it_and_see_it_finish(cli, console, page):
    assert console.token not in page.url
    process = cli.launch("""
        goal: Publish the report
        nodes:
          fetch: {run: 'until [ -e go ]; do sleep 0.05; done'}
          eu/total:
            goal: Add up the orders
            needs: [fetch]
            run: echo "no such column" >&2; echo 0
            post: [{expr: output == '42'}]
          send: {needs: [eu/total], for_each: [a, b], run: 'true'}
    """)
    page.get_by_role("link", name=cli.id, exact=True).click()
    expect(box(page, "fetch")).to_contain_text("executing")
    cli.write("go", "")
    expect(box(page, "send")).to_contain_text("invalidated")
    cli.finish(process, 3)

    box(page, "eu/total").press("Enter")
    expect(page.locator(".tuple > dt")).to_have_text(["Goal", "Pre", "Action", "Post", "Evidence", "State"])
    expect(page.locator(".logs")).to_contain_text("no such column")
    expect(page.locator(".case")).to_contain_text("attempt 1 failed")
    expect(page.locator(".choices button")).to_have_text(["Retry", "Run…", "Bridge…", "Accept…", "Budget…", "Abort…"])

    button(page, "Bridge…").click()
    page.get_by_label("Bridge, in YAML").fill("nodes: {fetch: {run: echo again}}")
    button(page, "Apply this bridge").click()
    expect(page.locator(".problem")).to_contain_text("'fetch' is verified")
    expect(page.locator(".problem")).to_be_in_viewport()
    page.get_by_label("Bridge, in YAML").fill("nodes: {eu/total: {run: echo 42}}")
    page.get_by_label("Note").fill("the column was renamed")
    button(page, "Apply this bridge").click()
    expect(page.locator(".title .badge")).to_have_text("verified")
    expect(box(page, "send")).to_contain_text("2 items: 2 verified")
    assert set(states(cli.status()).values()) == {"verified"}

    tab(page, "Revisions")
    expect(page.locator("del")).to_contain_text("no such column")
    expect(page.locator("ins")).to_have_text("run: echo 42")
    tab(page, "Timeline")
    expect(page.locator(".content .lines")).to_contain_text("the column was renamed")
    expect(page.locator(".span[data-state=failed]")).to_have_count(1)
    tab(page, "Budgets")
    expect(page.locator(".content table")).to_contain_text("no such column")


def test_markup_and_escapes_stay_text_and_an_override_is_no_pass(cli, console, page):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    hostile, spelt = f"{markup}\x1b[31m\u202e", f"{markup}\\x1b[31m\\u202e"
    node = {"goal": hostile, "run": 'echo "$TEXT" >&2; exit 1', "env": {"TEXT": hostile}}
    cli.run({"goal": hostile, "nodes": {"constructor": node, "gate": {"run": "true", "approve": True}}}, code=3)

    page.get_by_role("link", name="Inbox").click()
    card = page.locator(".case", has=page.get_by_role("link", name=cli.id, exact=True)).filter(has_text="exhausted")
    expect(card.locator(".fact").last).to_contain_text(spelt)
    card.get_by_label("Note").fill(markup)
    button(card, "Accept…").click()
    button(card, "Accept as an override").click()
    expect(card).to_have_count(0)

    page.goto(f"{console.url}/#/run/{cli.id}/graph?node=constructor")
    expect(box(page, "constructor").locator(".word")).to_have_text("accepted")
    expect(page.locator(".override")).to_contain_text(f"no check passed it.{markup}")
    expect(page.locator("main [data-state=verified]")).to_have_count(0)
    for place in ("h1", ".box .remark", ".tuple", ".logs"):
        expect(page.locator(place).first).to_contain_text(spelt)
    for name in ("Nodes", "Timeline", "Budgets"):
        tab(page, name)
        expect(page.locator(".content")).to_contain_text("<b>bold</b>")
        expect(page.locator("main img, main b")).to_have_count(0)

    button(page, "Cancel…").click()
    button(page, "Cancel the run").click()
    expect(page.locator(".title .badge")).to_have_text("aborted")


def test_in_a_large_plan_a_node_stands_among_its_neighbours_and_any_page_can_be_reached(cli, page):
    nodes = {f"n{i}": {"run": "true", "when": "false"} for i in range(170)}
    nodes["n100"] = {"run": "false", "needs": ["n0"]}
    nodes["n169"]["needs"] = ["n100"]
    cli.run({"goal": f"Sort the Äpfel of {cli.id}", "nodes": nodes}, code=3)

    page.get_by_label("Find a run").fill(f"äpfel of {cli.id}")
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.get_by_role("link", name=cli.id, exact=True).click()
    expect(page.locator(".box strong")).to_have_text(["n0", "n100", "n169"])
    page.get_by_role("link", name="All, in pages").click()
    expect(page.locator(".box")).to_have_count(80)
    page.get_by_label("Page", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".box")).to_have_count(10)
    tab(page, "Timeline")
    expect(page.locator(".chart").get_by_role("link", name="n100")).to_be_visible()


def test_the_reference_needs_no_other_host_and_a_page_without_the_token_says_so(console, page):
    page.goto(f"{console.url}/docs")
    expect(page.locator("main")).to_contain_text("POST/api/runs/{run}/escalations/{escalation}/answer")
    page.evaluate("localStorage.clear()")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#trouble")).to_contain_text("needs the token")
