"""What a fork makes of files that were edited after the old run, and of an old run that has not ended."""

import os

import pytest

import replan
from replan.activities.ledger.store import Ledger

pytestmark = pytest.mark.own_worker


def run(cli, nodes, **keys):
    return replan.Plan.load(cli.write("plan.json", {"nodes": nodes, **keys})).run(id=cli.id)


def edited(cli, **options):
    fork = replan.preview_fork(cli.id, "last", **options)
    return {id: why.text for id, why in fork.rerun.items() if why.cause == "edited"}


def test_each_kind_of_named_file_is_watched(cli):
    files = {
        "a.sh": "python3 sub/b.py",
        "sub/b.py": "import helper",
        "sub/helper.py": "",
        "Makefile": "all:\n\ttrue",
        "steps.py": "from pkg import deep\ndef go(): pass",
        "pkg/__init__.py": "",
        "pkg/deep.py": "from .deeper import *",
        "pkg/deeper.py": "",
        "check.sh": "",
        "spare.sh": "",
        "one.sh": "",
        "two.sh": "",
        "by_env.sh": "",
        "notes/spec.txt": "",
        "data/in.csv": "",
        "given.json": "",
    }
    for name, text in files.items():
        cli.write(name, text)
    voice = {"command": """sh -c 'cat > /dev/null; echo {\\"output\\": 1}'"""}
    nodes = {
        "script": {"run": "sh a.sh"},
        "make": {"run": "make"},
        "call": {"call": "steps:go"},
        "given": {"call": "os.path:getsize", "with": {"filename": "given.json"}},
        "checked": {"run": "true", "post": {"cmd": "sh check.sh"}},
        "mended": {"run": "false", "fallbacks": {"run": "sh spare.sh"}},
        "each": {"for_each": ["one", "two"], "run": ["sh", "${{ item }}.sh"]},
        "env": {"run": 'sh "$S"', "env": {"S": "by_env.sh"}},
        "model": {"generate": {"prompt": "p", "context": "notes", "models": voice}, "post": {"expr": "output == 1"}},
        "data": {"run": "cat data/*.csv"},
        "last": {"run": "true"},
    }
    assert run(cli, nodes).status == "verified"
    for name in files.keys() - {"one.sh", "two.sh"}:
        os.utime(cli.dir / name)
    assert edited(cli) == {}

    expected = {}
    for name, id in {
        "sub/helper.py": "script",
        "Makefile": "make",
        "pkg/deeper.py": "call",
        "check.sh": "checked",
        "spare.sh": "mended",
        "by_env.sh": "env",
        "notes/spec.txt": "model",
        "data/new.csv": "data",
        "given.json": "given",
    }.items():
        cli.write(name, "# edited")
        expected[id] = f"{name} has changed"
        assert edited(cli) == expected
    cli.write("two.sh", "# edited")
    (cli.dir / "pkg/deeper.py").unlink()
    expected |= {"each[1]": "two.sh was written after it ran", "call": "pkg/deeper.py is gone"}
    assert edited(cli) == expected
    assert edited(cli, ignore_edits=["*.sh", "./data/*", "notes/*", "given.json"]).keys() == {"script", "make", "call"}

    with Ledger() as ledger:  # As in a run of an earlier version, or of shared workers.
        (ledger.home.run(ledger.run(cli.id).key).path / "versions.json").unlink()
    assert edited(cli).keys() == expected.keys()


def test_an_edited_script_runs_again_and_a_once_node_asks_first(cli):
    cli.write("count.sh", "echo 1")
    nodes = {
        "count": {"run": "sh count.sh", "effect": "idempotent"},
        "mail": {"needs": "count", "run": "echo >> mailed"},
        "last": {"run": "true"},
    }
    run(cli, nodes)
    cli.write("count.sh", "echo 2")
    forked = replan.fork(cli.id, "last")
    assert (forked.outputs["count"], len(cli.lines("mailed"))) == ("2", 1)
    assert [(each.node, each.reason) for each in forked.escalations] == [("mail", "approval")]
    assert not replan.preview_fork(cli.id, "count").approval
    assert cli.json("fork", cli.id, "--from", "last", "--repeat")["status"] == "verified"
    assert len(cli.lines("mailed")) == 2


def test_what_the_run_wrote_itself_is_no_edit(cli):
    for name in ("plain.sh", "lib.py", "racing.sh"):
        cli.write(name, "")
    nodes = {
        "write": {"run": "echo true > made.sh; mkdir -p out"},
        "use": {"needs": "write", "run": "sh made.sh | tee out/log"},
        "own": {"run": "sleep 0.02; echo true > own.sh; sh own.sh; cp /bin/true app; chmod +x plain.sh; ./plain.sh"},
        "built": {"run": "sleep 0.02; cp /bin/true tool", "post": {"cmd": "./tool"}},
        "before": {"run": "python3 lib.py"},
        "patch": {"needs": "before", "run": "sleep 0.02; echo 1 > lib.py", "post": {"file": "lib.py"}},
        "racing": {"run": "sh racing.sh; touch begun; until test -e ended; do sleep 0.01; done"},
        "editor": {"run": "until test -e begun; do sleep 0.01; done; sleep 0.02; echo : > racing.sh; touch ended"},
        "last": {"run": "true"},
    }
    assert run(cli, nodes).status == "verified"
    assert edited(cli) == {"racing": "racing.sh was written while it ran"}
    assert replan.preview_fork(cli.id, "patch").rerun["before"].text == "lib.py was written after it ran"


def test_an_edit_that_was_taken_back_still_counts(cli):
    cli.write("step.sh", "false")
    run(cli, {"step": {"run": "sh step.sh"}, "last": {"run": "true"}})
    cli.write("step.sh", "true")
    assert replan.resolve(cli.id, "e1", retry=True).status == "verified"
    assert edited(cli) == {}
    cli.write("step.sh", "false")
    assert edited(cli) == {"step": "step.sh has changed"}


def test_a_function_without_a_file_is_compared_by_its_code(cli):
    def plan(value):
        made = replan.Plan()
        made.add("first", call=eval(f"lambda: {value}"))
        made.add("last", run="true")
        return made

    plan(1).run(id=cli.id, workspace=cli.dir)
    assert [list(edited(cli, plan=plan(value))) for value in (1, 2)] == [[], ["first"]]


def test_a_run_does_not_repeat_what_its_fork_has_taken_over(cli):
    nodes = {"wait": {"run": "test -e ready"}, "mail": {"needs": "wait", "run": "echo >> mailed"}}
    run(cli, nodes)
    cli.write("ready", "")
    forked = replan.fork(cli.id, "wait")
    replan.gc(older_than=0)
    with pytest.raises(replan.BadInput, match=f"which its fork {forked.id} has taken over"):
        replan.resolve(cli.id, "e1", retry=True)
    assert (forked.status, replan.resume(cli.id).status, len(cli.lines("mailed"))) == ("verified", "waiting", 1)
    assert "another fork" in replan.preview_fork(cli.id, "mail").approval["wait"]

    replan.gc(forked.id)
    assert replan.resolve(cli.id, "e1", retry=True).status == "verified"


def test_a_fork_that_did_nothing_leaves_the_old_run_free_and_what_was_undone_is_done_again(cli):
    nodes = {
        "make": {"run": "touch made", "undo": {"run": "rm made"}},
        "mail": {"needs": "make", "run": "true", "approve": True},
        "last": {"run": "true", "approve": True, "effect": "idempotent"},
    }
    waiting = {each.node: each.id for each in run(cli, nodes).escalations}
    forked = replan.fork(cli.id, "mail")
    with pytest.raises(replan.BadInput, match=f"replan cancel {forked.id}"):
        replan.resolve(cli.id, waiting["mail"], approve=True)
    replan.cancel(forked.id)
    assert replan.resolve(cli.id, waiting["mail"], approve=True).nodes["mail"].state == "verified"
    replan.cancel(cli.id, undo=True)
    assert replan.preview_fork(cli.id, "last").rerun["make"].cause == "undone"


def test_a_node_that_is_only_tried_again_keeps_its_idempotency_key(cli):
    pay = {"run": 'echo "$REPLAN_IDEMPOTENCY_KEY" >> keys; false', "env": {"SUM": "${{ inputs.sum }}"}}
    run(cli, {"pay": pay | {"effect": "idempotent"}}, inputs={"sum": 1})
    replan.fork(replan.fork(cli.id, "pay").id, "pay")
    replan.fork(cli.id, "pay", inputs={"sum": 2})
    first, *others = cli.lines("keys")
    assert [key == first for key in others] == [True, True, False]
