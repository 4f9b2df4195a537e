"""Seeing that the sandbox is not what decides a verdict.

A check that is cut off from the network or from a file may fail a good answer, or pass a bad one. So its code is read
for what it would lack before it runs, and its facts for what it did lack.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from replan.activities.sandbox.files import real, within
from replan.activities.sandbox.policy import PRIVATE_HOME, base_environment
from replan.activities.sandbox.toolchains import SYSTEM, toolchains
from replan.activities.sources import SCRIPT_BYTES, Sources
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.planner.plan.model import Node, Sandbox
from replan.planner.scrutiny.exposure import RUNNING_CHECKS

SANDBOX = "the sandbox"
_NETWORK = re.compile(
    r"\b(curl|wget|dig|nslookup|ssh|psql|mysql|redis-cli|urlopen|urllib\.request|http\.client)\b|/dev/tcp/|\bfetch\("
    r"|\b(import|from) (requests|httpx|aiohttp|urllib3|socket|dns|smtplib|psycopg2?|pymysql|boto3|openai|anthropic)\b"
)
_HOME = re.compile(r"~/[\w./-]*|\$\{?HOME\b|\bPath\.home\(")
_PATH = re.compile(r"""(?<=["'])(?:\.\.)?/[\w ./+-]+(?=["'])|(?<![\w.:/})*-])(?:\.\.)?(?:/[\w.+-]+)+""")
_VARIABLE = re.compile(r"""(?:\$\{?|\b(?:secrets|env)\.|(?:environ|getenv|ENV)(?:\.get)?[(\[]["'])([A-Za-z_]\w*)""")
_APPENDS = re.compile(r"""(?<![>\w])>> ?["']?[\w./-]*[A-Za-z]\w*\.\w+|\bopen\([^)\n]*["']a[b+]?["']""")
_SHELLS_OWN = {"PWD", "OLDPWD", "SHLVL", "SHELL", "_", "REPLAN_RUN", "REPLAN_NODE", "REPLAN_IDEMPOTENCY_KEY"}
_SHOWN = (*SYSTEM, *map(Path, ("/etc", "/dev", "/proc", "/sys")))
_NO_NETWORK = re.compile(
    r"(?i)network is unreachable|name resolution|could ?n.t (resolve|connect)|could not (resolve|connect)"
    r"|failed to connect|connection refused|name or service not known|EAI_AGAIN|ENETUNREACH|ECONNREFUSED"
)
_NO_FILE = re.compile(r"(?im)^.*(?:no such file|ENOENT|can.?(?:no)?t open|unable to open|read-only file system).*$")


def _lack(what: str, key: str, *, in_a_plan: bool) -> Fact:
    if in_a_plan:
        fix = f"`sandbox: true` in the `ask`{f', with `sandbox: {{{key}}}` in the plan' * bool(key)}"
    else:
        fix = f"`sandbox: {{{key}}}` in the gate"
    return Fact(
        SANDBOX, None, f"{what}. Its author can set {fix}, or `sandbox: false` if no check runs what is submitted"
    )


def foreseen(
    node: Node, settings: Sandbox, workspace: Path, folders: Sequence[str], env: Mapping[str, str]
) -> list[Fact]:
    """What the checks' own words show that they need, and the sandbox does not give them."""
    given = {*base_environment(env, settings.env), *_SHELLS_OWN, *(node.env or ())}
    lacks: dict[str, str] = {}
    for where, text, own in _texts(node, workspace, folders):
        if not settings.network and (found := _NETWORK.search(text)):
            lacks.setdefault("network: true", f"{where} uses the network ({found[0].rstrip('(')}), and has none there")
        for path in (*_HOME.findall(text), *(it for it in _PATH.findall(text) if _is_hidden(it, workspace, settings))):
            if not (settings.read and _HOME.match(path)):
                key = "PATH" if _HOME.match(path) and not path.startswith("~") else path
                lacks.setdefault(f"read: [{key}]", f"{where} names {path}, which is hidden there")
        for name in _VARIABLE.findall(text):
            if name in env and name not in given and name not in own:
                lacks.setdefault(f"env: [{name}]", f"{where} reads ${name}, which is not set there")
        if _APPENDS.search(text):
            lacks.setdefault("", f"{where} adds to a file, and nothing that is written there is kept")
    return [_lack(what, key, in_a_plan=_in_a_plan(node)) for key, what in lacks.items()]


def _texts(node: Node, workspace: Path, folders: Sequence[str]) -> Iterator[tuple[str, str, set[str]]]:
    """Each text, with where it stands and the variables that the check sets for it."""
    sources = Sources(workspace, folders)
    yield "`env`", " ".join((node.env or {}).values()), set()
    for check in (*node.post, *node.sealed, *node.review):
        written = check.written()
        own = (
            {name for name, value in written.get("env", {}).items() if "secrets" not in value}
            if check.key != "env"
            else set()
        )
        if not isinstance(check, RUNNING_CHECKS):
            yield f"`{check}`", " ".join(re.findall(r"\bsecrets\.\w+", as_text(written))), own
            continue
        yield f"`{check}`", as_text(written).replace('\\"', '"').replace("\\n", "\n"), own
        for path in sorted(sources.of_check(check)):
            with suppress(OSError), (workspace / path).open(errors="replace") as file:
                if "\0" not in (text := file.read(SCRIPT_BYTES)) and not path.endswith((".toml", ".cfg", ".ini")):
                    yield path, re.sub(r"(?m)^\s*#.*", "", text), own


def _is_hidden(name: str, workspace: Path, settings: Sandbox) -> bool:
    """Whether there is a file or folder of this name outside the sandbox, and not inside."""
    path = real(workspace / name.replace(str(PRIVATE_HOME), str(Path.home()), 1))
    if len(path.parts) < 3 or not os.path.exists(path) or within(path, [*_SHOWN, real(workspace)]):
        return False
    read = [workspace / os.path.expanduser(each) for each in settings.read]
    return not within(path, list(map(real, (*read, *toolchains(os.environ.get("PATH", ""), real(Path.home()))))))


def met(node: Node, facts: Sequence[Fact], settings: Sandbox, workspace: Path) -> list[Fact]:
    """What the facts of a failed check show that the sandbox refused it."""
    text, lacks = "\n".join(as_text(fact.actual) for fact in facts), {}
    if not settings.network and _NO_NETWORK.search(text):
        lacks["network: true"] = "a check tried the network, and has none there"
    for path in (path for line in _NO_FILE.findall(text) for path in _PATH.findall(line)):
        if _is_hidden(path, workspace, settings):
            path = path.replace(str(PRIVATE_HOME), "~", 1)
            lacks[f"read: [{path}]"] = f"a check looked for {path}, which is hidden there"
    return [_lack(what, key, in_a_plan=_in_a_plan(node)) for key, what in lacks.items()]


def unkept(node: Node, path: str) -> Fact:
    return _lack(f"a check changed {path}, and nothing that is written there is kept", "", in_a_plan=_in_a_plan(node))


def reminder(settings: Sandbox) -> Fact:
    """For a failure whose facts do not show the cause, as those of `curl -s` do not."""
    without = "no network, " * (not settings.network) + "no outside files or variables"
    return Fact(SANDBOX, None, f"the check ran with {without} but those under `sandbox`; give up if that is the cause")


def _in_a_plan(node: Node) -> bool:
    return not (node.ask and node.ask.final)
