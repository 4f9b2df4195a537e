"""A scripted bridge's files, and the nodes outside its trial, with the real engine and the real sandbox."""

import json

import pytest

from support.cli import reasons, states

BRIDGE = json.dumps({"nodes": {"fix": {"run": "echo new > made; echo new >> old"}}})
PROPOSER = ("--proposer", f"echo '{BRIDGE}'")


def test_no_other_node_is_verified_on_the_files_of_a_bridge_that_loses(cli):
    plan = """
        budget: {replans: 1, repairs: 0, samples: 1}
        nodes:
          a: {run: 'cat made; until [ -e ../seen ]; do sleep 0.05; done; sleep 0.5; false'}
          running:
            run: until [ -e made ]; do sleep 0.05; done; echo once >> ../seen
            post: [{file: made, contains: new}]
          later: {needs: running, run: cat made}
    """
    status = cli.run(plan, *PROPOSER, code=3)
    assert states(status) == {"a": "failed", "running": "failed", "later": "invalidated"}
    assert (cli.lines("made"), cli.lines("../seen")) == ([], ["once"])


@pytest.mark.slow
def test_a_trial_that_waits_for_a_person_steps_aside_and_comes_back(cli):
    cli.write("old", "old\n")
    plan = """
        budget: {replans: 1, samples: 1}
        nodes:
          a: {pre: [{file: made}], effect: irreversible, run: cat made old > ../a-saw}
          other: {approve: true, run: cat made old > ../other-saw || true}
    """
    assert reasons(cli.run(plan, *PROPOSER, code=3)) == [("other", "approval"), ("a", "approval")]
    assert states(cli.resolve("e1", "--approve", code=3))["other"] == "verified"
    cli.resolve("e2", "--approve")
    assert (cli.lines("../other-saw"), cli.lines("../a-saw")) == (["old"], ["new", "old", "new"])
    assert (cli.lines("made"), cli.lines("old")) == (["new"], ["old", "new"])
