"""The console: each call of its API, and each page until headless Chromium shows its content."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import httpx
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks.interfaces.cases import RUN, Case
from benchmarks.interfaces.timing import MEMORY, Rows, once, usually
from benchmarks.speed.place import MB, REPLAN, Place

_PAGES = {
    "Nodes": (f"run/{RUN}/nodes", ".nodes table"),
    "Timeline": (f"run/{RUN}/timeline", ".pane .lines"),
    "Graph": (f"run/{RUN}/graph?page=2", ".box"),
    "Revisions": (f"run/{RUN}/revisions", ".pane .empty"),
    "Budgets": (f"run/{RUN}/budgets", ".allowance"),
    "Inbox": ("inbox", ".page .case, .page .empty"),
    "Runs": ("", ".runs table"),
}
_OF_HOME = ("runs", "inbox", "inbox/count")
_OF_RUN = ("", "/graph", "/nodes", "/nodes?search=77", "/timeline", "/history", "/history?routine=1&page=9")
_OF_NODE = ("/node", "/logs", "/output", "/searches")


@contextmanager
def opened(place: Place) -> Iterator[tuple[int, str, Page]]:
    """A new console's process id and link, and a blank page."""
    command = [REPLAN, "console", "--no-open"]
    with subprocess.Popen(command, env=place.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as console:
        try:
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.set_default_timeout(120_000)
                yield console.pid, console.stdout.readline().decode().strip(), page
        finally:
            console.terminate()


def show(page: Page, address: str, *selectors: str) -> None:
    page.goto(address)
    for selector in selectors:
        page.wait_for_function("s => document.querySelector(s)", arg=selector)


def console(case: Case, place: Place) -> Rows:
    with opened(place) as (pid, link, page):
        url, _, token = link.partition("/#token=")
        yield "page: the first", once(partial(show, page, link, ".runs table"))
        first = (".box[aria-current]", ".case") if case.waits else (".box",)
        yield "page: a run, at first", once(partial(show, page, f"{url}/#/run/{RUN}", *first))
        for name, (address, selector) in _PAGES.items():
            yield f"page: {name}", once(partial(show, page, f"{url}/#/{address}", selector))
        yield "page: a node", once(partial(show, page, f"{url}/#/run/{RUN}/graph?node={case.node}", ".logs h3"))
        page.close()

        def get(path: str, **values: str) -> None:
            api.get(path, params=values or None).raise_for_status()

        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{url}/api/", headers=headers, timeout=120, trust_env=False) as api:
            for path in _OF_HOME:
                yield f"`/{path}`", usually(partial(get, path))
            for path in (*_OF_RUN, *_OF_NODE):
                values = {"node": case.node} if path in _OF_NODE else {}
                yield f"`/runs/RUN{path}`", usually(partial(get, f"runs/{RUN}{path}", **values))
        yield MEMORY, psutil.Process(pid).memory_info().rss / MB
