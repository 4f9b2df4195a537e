"""`python -m unittest`, with a report like the pytest plugin's. It is copied to a temporary folder and run there.

It runs in the project's own Python, so it imports nothing of replan, and keeps to Python 3.8.
"""

from __future__ import annotations

import json
import os
import unittest

_REPORT = os.path.join(os.path.dirname(__file__), "report")


def _say(*events: tuple[str, str, str]) -> None:
    with open(_REPORT, "a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


class _Result(unittest.TextTestResult):
    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        _say((test.id(), "passed", ""))

    def stopTestRun(self) -> None:
        super().stopTestRun()
        _say(*((test.id(), "failed", why) for test, why in (*self.failures, *self.errors)))
        _say(*((test.id(), "skipped", why) for test, why in (*self.skipped, *self.expectedFailures)))
        _say(("", "ended", ""))


class _Runner(unittest.TextTestRunner):
    resultclass = _Result  # type: ignore[assignment]


if __name__ == "__main__":
    unittest.main(module=None, testRunner=_Runner)
