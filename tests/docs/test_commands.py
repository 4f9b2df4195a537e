"""Every command in the manual is run, or is listed here with the reason. CONTRIBUTING.md gives the conventions.

The model is a scripted one on loopback, so this shows that the commands work, and not that a model would succeed.
"""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from docs.manual import PAGES, Command, blocks, commands, each_page, fences, spans
from docs.reader import Reader
from platformdirs import user_cache_path
from proposers.fake_provider import FakeProvider, Refuses, Says
from typer._click.exceptions import UsageError
from typer.main import get_command

from replan.cli.main import app
from support.cli import ROOT
from support.clone import COMMIT, clone_into, sh
from support.topology import Topology, free_port

CI = "CI runs it"
LONG = "it measures for minutes, so only its arguments are checked"
INSTALL = "tests/e2e/test_install.py installs this way"
DOCKER = "it needs a Docker engine; .ci/docker and test_compose.py check what it would run"
NOT_RUN = {
    "make demo": CI,
    "make test": CI,
    "make test-slow": CI,
    "make lint": CI,
    ".ci/cluster": CI,
    ".ci/chaos": CI,
    ".ci/run": "it is CI",
    "make format": "it rewrites the sources; `make lint` runs the same tools",
    "REPLAN_KEEP_HISTORY=VERSION make test ARGS=tests/e2e/test_replay.py": "it adds a file to the sources",
    "source .venv/bin/activate": "the reader already has that environment",
    "pip install .": INSTALL,
    "pip install git+URL": INSTALL,
    "pip install dnspython": "the dev extra has installed it",
    "ssh -L 8600:127.0.0.1:8600 HOST": "it needs a second machine",
    "docker compose up --build --wait": DOCKER,
    "docker compose logs console": DOCKER,
    "tar -c -C ~/job . | docker compose exec -T console tar -x": DOCKER,
    "docker compose exec console replan run plan.yaml": DOCKER,
    "make bench": LONG,
    'make bench ARGS="chain --engines replan --repeats 1"': LONG,
    'make bench ARGS="--redraw build/bench/results.json"': LONG,
    "python -m benchmarks.quest --items 10000": LONG,
    "python -m benchmarks.interfaces --home DIR": LONG,
    "python -m benchmarks.chaos alone --faults 250 --seed 2": LONG,
    "python -m benchmarks.chaos pool --faults 260 --seed 2": LONG,
    "build/bench/venv/bin/python -m benchmarks.chaos dbos --faults 40 --seed 2": LONG,
    "python -m benchmarks.many_runs --rounds 6": LONG,
    "python -m benchmarks.recovery.run --base-url http://localhost:8080/v1 --model smollm2-1.7B --out results": LONG,
    "python -m benchmarks.recovery.size": LONG,
}
OTHER_PROGRAM = re.compile(
    r"(\w+=\S+ )*(\.ci/\w|(make|\S*pip|\S*python3?|pre-commit|docker|temporal|git|ssh|curl|source) )"
)
OTHER_OPTIONS = {"--cov-fail-under": "pytest"} | dict.fromkeys(["--engines", "--settle", "--traces"], "the benchmark")


def planned(command):
    return {"nodes": {"work": {"goal": "Do it", "run": command}}}


CONVERT = """python3 -c 'import csv, json; print(json.dumps([*csv.DictReader(open("data.csv"))]))' > data.json"""
SCRIPTED = {
    "Convert data.csv": planned(CONVERT),
    "Write hello": planned("echo hello > hello.txt"),
    "Count the lines": planned("wc -l < fruit.txt > count.txt"),
    "Sort fruit.txt": {"action": {"run": "sort fruit.txt > sorted.txt"}},
    "Write gcd": "```\ndef gcd(a, b):\n    return gcd(b, a % b) if b else a\n```",
    "Write halve": "```\ndef halve(n):\n    return n // 2\n```",
    "Write clamp": "```\ndef clamp(x, low, high):\n    return max(low, min(x, high))\n```",
}
"""The scripted model's reply to each goal in the manual."""


def scripted(request):
    return next((Says(reply) for goal, reply in SCRIPTED.items() if goal in json.dumps(request)), Refuses(401))


@pytest.fixture
def reader(fresh, tmp_path):
    """With a home folder of its own, and only the downloaded programs in common with the real one."""
    (tmp_path / "user").mkdir()
    env = {name: fresh.env[name] for name in ("PATH", "REPLAN_HOME")}
    env |= {name: value for name, value in os.environ.items() if re.fullmatch(r"REPLAN_\w+_BIN|LANG|TMPDIR", name)}
    env |= {"HOME": str(tmp_path / "user"), "XDG_CACHE_HOME": str(user_cache_path()), "PYTHONUNBUFFERED": "1"}
    with FakeProvider(scripted) as provider:
        env |= {"ANTHROPIC_BASE_URL": provider.origin, "ANTHROPIC_API_KEY": "scripted"}
        stand_ins = {port: str(free_port()) for port in ("8600", "8765", "9464")}
        stand_ins["http://localhost:8080/v1"] = provider.url
        stand_ins["eval examples/suite"] = f"eval '{ROOT}/examples/suite' --task clamp --strategy single"
        yield (reader := Reader(fresh.dir, tmp_path, env, stand_ins))
        reader.close()
    for lock in fresh.dir.rglob("temporal/users.lock"):  # An eval's own server need not wait to stop.
        lock.unlink()


def in_the_example(reader, page):
    shutil.copytree(page.parent, reader.folder, dirs_exist_ok=True)
    (reader.folder / "gate.yaml").write_text(reader.replace((page.parent / "gate.yaml").read_text()))


def in_a_clone(reader):
    """It borrows this environment, and what mypy has already worked out."""
    clone = clone_into(reader.folder)
    (clone / ".venv").mkdir()
    (clone / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (clone / ".venv/dev.ok").touch()
    if (ROOT / "build/mypy").is_dir():
        shutil.copytree(ROOT / "build/mypy", clone / "build/mypy")


@pytest.mark.slow
@pytest.mark.sqlite
@each_page
def test_a_reader_can_follow_the_page(reader, page, tmp_path, request):
    """With --cluster, the workers' ledger is in PostgreSQL. Without, it is one SQLite file."""
    with ExitStack() as stack:
        if page.parent.parent.name == "examples":
            in_the_example(reader, page)
        elif page.name == "CONTRIBUTING.md":
            in_a_clone(reader)
        elif page.name == "operations.md":
            shared = stack.enter_context(Topology(tmp_path, postgres=request.config.getoption("--cluster"))).env
            reader.stand_ins["postgresql://replan@db.example.org/replan"] = shared["REPLAN_DATABASE_URL"]
            reader.stand_ins["temporal.example.org:7233"] = shared["TEMPORAL_ADDRESS"]
            stack.callback(reader.close)
        reader.follow(page, skip=NOT_RUN)


def test_bash_completes_a_word_once_completion_is_installed(reader):
    reader.type(Command("replan --install-completion"))
    completer = reader.type(Command("source ~/.bashrc; complete -p replan")).split()[-2]
    for words, wanted in {
        "replan dos": "dossier",
        "replan quest sub": "submit",
        "replan run --det": "--detach",
    }.items():
        typed = f"COMP_WORDS=({words}); COMP_CWORD={words.count(' ')}"
        offered = reader.type(Command(f'source ~/.bashrc; {typed}; {completer} replan; echo "${{COMPREPLY[@]}}"'))
        assert offered.split() == [wanted]


@pytest.mark.slow
def test_the_hook_refuses_a_commit_that_fails_lint(reader):
    in_a_clone(reader)
    reader.type(Command("pre-commit install; echo 'import os' > planner/unused.py; git add planner"))
    reader.type(Command(f"{shlex.join(COMMIT)} 2>&1", exits=1, prints="F401"))


@pytest.mark.parametrize(
    "command",
    [Command("false"), Command("true", exits=3), Command("echo a", prints="b"), Command("echo http://127.0.0.1:1/")],
)
def test_the_reader_notices_a_wrong_command(reader, command):
    with pytest.raises(AssertionError):
        reader.type(command)


def parse(words, command):
    """Raises if replan has no such command or option, or takes no further argument. Nothing runs."""
    context = command.context_class(command, help_option_names=["--help"])
    _, rest, _ = command.make_parser(context).parse_args(list(words))
    if rest and rest[0] in getattr(command, "commands", {}):
        parse(rest[1:], command.commands[rest[0]])
    elif rest:
        raise UsageError(f"{rest[0]} is not understood")


def options_of(command):
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("words", ["stauts", "quest nxt", "run --wiat", "quest next a b", "gc --wait"])
def test_a_wrong_command_does_not_parse(words):
    with pytest.raises(UsageError):
        parse(words.split(), get_command(app))


@each_page
def test_each_command_in_the_text_parses_or_is_listed(page):
    assert {language for language, _ in fences(page)} <= {"sh", "yaml", "python", "json", "mermaid", "text"}
    assert not any(re.search(r"^\W*replan ", text, re.MULTILINE) for text in blocks(page, "text"))
    replan = get_command(app)
    known = options_of(replan) | {"--help", *OTHER_OPTIONS}
    for span in spans(page):
        if OTHER_PROGRAM.match(span):
            assert span in NOT_RUN
        elif re.match(r"(\w+=\S+ )*replan ", span):
            parse(shlex.split(span.partition("replan ")[2]), replan)
        elif span.partition(" ")[0] in replan.commands and " --" in span:
            parse(shlex.split(span), replan)
        else:
            assert set(re.findall(r"(?<!\S)--[a-z][\w-]*", span)) <= known, span


def test_each_listed_command_is_still_in_the_manual():
    typed = {command.text for page in PAGES for block in blocks(page, "sh") for command in commands(block)}
    assert NOT_RUN.keys() <= typed.union(*map(spans, PAGES))


def listed(*reasons):
    return [text for text, reason in NOT_RUN.items() if reason in reasons]


def test_ci_runs_what_is_left_to_it():
    assert [text for text in listed(CI) if not re.search(rf"{text}$", (ROOT / ".ci/run").read_text(), re.M)] == []


def test_each_listed_make_target_and_replan_command_exists():
    for words in map(shlex.split, NOT_RUN):
        if "make" in words:
            sh("make", "--dry-run", *words[words.index("make") + 1 :], cwd=ROOT)
        elif words[0] == "docker" and "replan" in words:
            parse(words[words.index("replan") + 1 :], get_command(app))


ONLY_PARSE = """
import argparse, pathlib, runpy, sys

def parse_and_stop(parser, *arguments, parse=argparse.ArgumentParser.parse_args):
    parse(parser, *arguments)
    sys.exit()

argparse.ArgumentParser.parse_args = parse_and_stop
sys.argv.pop(0)
if sys.argv[0] != "-m":
    runpy.run_path(sys.argv[0])
else:
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__" if sys.argv[1:] else None)
"""
"""Takes Python's own arguments. A program that is given none is only imported."""


@pytest.mark.slow
@pytest.mark.parametrize("text", listed(LONG))
def test_a_long_benchmark_takes_its_arguments(text):
    program, *arguments = shlex.split(text)
    if program == "make":
        arguments = ["-m", "benchmarks.run", *"".join(arguments[1:]).removeprefix("ARGS=").split()]
    sh(sys.executable, "-c", ONLY_PARSE, *arguments, cwd=ROOT)
