"""The pytest plugin that reports each test, and adds any canaries. It is copied to a temporary folder and loaded there.

It runs in the project's own Python, so it imports nothing of replan, and keeps to Python 3.8 and pytest 7.
It shares a process with the code under test, so nothing that it says is taken on trust.
"""

from __future__ import annotations

import importlib
import json
import os
from typing import Any

import pytest

_CANARIES = f"test_{__name__}"


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # A worker of pytest-xdist hands its reports to the main process.
        config.pluginmanager.register(_Reporter(config))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    """The canaries come last, under the last test's file, but with none of its marks and fixtures."""
    real = next(filter(None, (item.getparent(pytest.Module) for item in reversed(items))), None)
    if real is None or not os.path.exists(os.path.join(os.path.dirname(__file__), f"{_CANARIES}.py")):
        return
    pytest.register_assert_rewrite(_CANARIES)
    module = importlib.import_module(_CANARIES)
    vars(module)["pytest"] = getattr(real.obj, "pytest", pytest)  # A star import may have replaced it.
    file = pytest.Module.from_parent(real.parent, path=real.path)
    file.obj = module
    for name, test in list(vars(module).items()):
        added: list[Any] = []
        if name.startswith("test"):
            added = [pytest.Function.from_parent(file, name=name)]
        elif name.startswith("Test"):
            added = list(file.ihook.pytest_pycollect_makeitem(collector=file, name=name, obj=test).collect())
        for item in added:
            item.fixturenames = []
            function = test if item.name == name else getattr(test, item.name)
            function.__code__ = function.__code__.replace(co_filename=str(real.path))
            function.__module__ = getattr(real.obj, "__name__", _CANARIES)
        items += added


class _Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._root = str(config.rootpath)
        self._file = os.open(os.path.join(os.path.dirname(__file__), "report"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._say("", "began")

    def _say(self, node: str, outcome: str, text: str = "") -> None:
        path, mark, name = node.partition("::")
        test = os.path.join(self._root, path) + mark + name if node else ""
        os.write(self._file, json.dumps([test, outcome, text]).encode() + b"\n")

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._say(collector.nodeid, "began")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._say(report.nodeid or ".", "collected" if report.passed else report.outcome, _why(report))

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        for item in items:
            self._say(item.nodeid, "skipped", "deselected")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._say(nodeid, "began")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            self._say(report.nodeid, report.outcome, _why(report))

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if not isinstance(excinfo.value, pytest.Session.Interrupted):
            self._say("", "stopped")

    def pytest_unconfigure(self) -> None:
        self._say("", "ended")


def _why(report: Any) -> str:
    if hasattr(report, "wasxfail") and report.skipped:
        return "xfailed"
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext)
