"""Reading a plan or a bridge from a file, and writing a plan as text."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from replan.planner import limits
from replan.planner.errors import PlanError, Problem
from replan.planner.plan.document import TOO_LARGE
from replan.planner.plan.load import load_bridge, load_plan
from replan.planner.plan.model import Bridge, Plan
from replan.planner.plan.values import Bare


def read_plan(path: Path, inputs: Mapping[str, Any] | None = None, over: Mapping[str, Any] | None = None) -> Plan:
    return load_plan(text_of(path), str(path), inputs, over)


def read_bridge(path: Path) -> Bridge:
    return load_bridge(text_of(path), str(path))


class _Dumper(yaml.SafeDumper):
    """It also quotes what only YAML 1.2 would read as a number, such as 1e3."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(rf"(?:{Bare.PATTERN.pattern})$"), list("-+.0123456789")
)


def plan_text(plan: Plan, *, as_json: bool) -> str:
    written = plan.written()
    written["nodes"] = written.pop("nodes")
    if as_json:
        return json.dumps(written, indent=2) + "\n"
    heading = "# A node that is `proposed` runs in the sandbox. Remove that key once you vouch for its action.\n"
    return heading + yaml.dump(written, Dumper=_Dumper, sort_keys=False, width=120)


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limits.PLAN_BYTES + 1)
        if len(content) <= limits.PLAN_BYTES:
            return content.decode("utf-8-sig")
        problem = Problem((), TOO_LARGE, str(path))
    except OSError as error:
        problem = Problem((), f"cannot read it: {error.strerror}", str(path))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = Problem((), "this is not UTF-8 text; save the file as UTF-8", str(path), line)
    raise PlanError([problem])
