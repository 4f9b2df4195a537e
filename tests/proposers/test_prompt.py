"""What a model is shown of a failure."""

import json

import pytest

from replan.activities.proposers.glimpse import glimpse
from replan.activities.proposers.prompt import render

RUN = "cp a.txt site/a.txt"


def view(workspace, **node):
    return glimpse(workspace, json.dumps(node), [workspace / "state"])


def question(workspace, error, kind="repair"):
    request = {
        "kind": kind,
        "schema": {},
        "node": {"id": "copy", "run": RUN, "timeout": 5, "post": [{"cmd": "cmp a b"}, {"file": "b"}]},
        "facts": [{"where": "stderr", "expected": None, "actual": error}],
        "quarantine": [{"run": RUN}, {"run": "mv a b"}],
        "workspace": view(workspace, run=RUN),
    }
    return render(request).question


def test_the_failed_command_is_shown_once_and_nothing_else_of_the_node_is_lost(tmp_path):
    shown = question(tmp_path, "disk full", "bridge")
    assert shown.count(RUN) == 1
    assert all(part in shown for part in ('"id":"copy"', '"timeout":5', "cmp a b", '{"file":"b"}', "mv a b"))


def test_a_folder_is_called_missing_only_if_it_is_absent_and_the_failure_names_it(tmp_path):
    said, error = "The folder site/ does not exist", "cp: site/a.txt: No such file or directory"
    assert said in question(tmp_path, error)
    assert said not in question(tmp_path, "disk full")
    (tmp_path / "site").mkdir()
    assert said not in question(tmp_path, error)


@pytest.mark.parametrize(
    "node",
    [{"run": "cat /etc/x/y ../up/a.txt $HOME/a/b"}, {"run": "curl https://example.org/a/b"}, {"run": RUN, "cwd": "d"}],
)
def test_only_paths_from_the_workspace_are_looked_up(tmp_path, node):
    assert "absent" not in view(tmp_path, **node)


def test_layout_is_dropped_from_json_alone(tmp_path):
    for name in ("a.json", "a.yaml"):
        (tmp_path / name).write_text('{\n  "a": 1\n}')
    assert view(tmp_path, run="cat a.json a.yaml")["starts"] == {"a.json": '{"a": 1}', "a.yaml": '{\n  "a": 1\n}'}
