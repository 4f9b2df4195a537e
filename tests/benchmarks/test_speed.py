"""The speed benchmark's graphs, its check of a run, and its arithmetic. No engine runs, and nothing is timed."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replan
from support.cli import ROOT

sys.path.append(str(ROOT))
from benchmarks import run
from benchmarks.speed import graphs, nodes, peers, place, report
from benchmarks.speed.figures import Figure


@given(st.sampled_from(list(graphs.SHAPES.values())), st.integers(1, 60))
def test_a_graph_is_a_valid_plan_of_its_size_with_needs_first(shape, size):
    graph = shape(size)
    ids = list(graph)
    assert len(ids) == size
    assert graph == shape(size)
    assert all(need in ids[:n] for n, id in enumerate(ids) for need in graph[id]["needs"])
    replan.Plan(nodes=place.calls(graph)).check()


def test_a_trace_is_ordered_and_scaled_to_its_critical_path(tmp_path):
    tasks = {"c": graphs.task("a", "b", seconds=1), "a": graphs.task(seconds=4), "b": graphs.task(seconds=2)}
    (file := tmp_path / "t.json").write_text(json.dumps(tasks))
    graph = graphs.trace(file, 10)
    assert [(id, task["seconds"]) for id, task in graph.items()] == [("a", 8), ("b", 4), ("c", 2)]


@pytest.mark.parametrize(
    ("ran", "fault"),
    [("n0", "did not run"), ("n0 n1 x", "not in the graph"), ("n0 n1 n1", "n1 ran 2 times"), ("n1 n0", "before n0")],
)
def test_a_run_counts_only_if_each_node_ran_once_after_its_needs(ran, fault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for id in ran.split():
        nodes.work(id, 0.001)
    with pytest.raises(graphs.WrongRun, match=fault):
        graphs.verify(graphs.chain(2), tmp_path)
    (tmp_path / nodes.LOG).unlink()
    nodes.work("n0")
    nodes.work("n1")
    assert list(graphs.verify(graphs.chain(2), tmp_path)) == ["n0", "n1"]


def test_replan_is_judged_against_the_fastest_peer():
    times = {"replan:function": [1, 1, 9], "replan:helper": [1.5], "dbos:steps": [2], "langgraph:loop": [1, 8, 8]}
    figures = [Figure("chain", name, samples, engine=name.partition(":")[0]) for name, samples in times.items()]
    judged = [(each.ratio, each.verdict) for each in peers.against_the_fastest_peer(figures)]
    assert judged == [(0.5, "met"), (0.75, "missed"), (1, ""), (4, "")]
    assert Figure("resume", "worker", [1, 1, 3], target=2, worst=True).verdict == "missed"


def test_a_redraw_replaces_only_the_figures_and_later_results_stand(tmp_path):
    (page := tmp_path / "page.md").write_text((ROOT / "docs/benchmarks.md").read_text())
    method = page.read_text().partition(report.MARKS[1])[2]
    report.save(tmp_path / "1.json", "a machine", [Figure("kept", "x", [1]), Figure("again", "old", [2])])
    report.save(tmp_path / "2.json", "a machine", [new := Figure("again", "new", [3], target=2)])
    report.redraw([tmp_path / "1.json", tmp_path / "2.json"], page)
    assert page.read_text().endswith(f"{Figure('kept', 'x', [1]).line()}\n{new.line()}\n\n{report.MARKS[1]}{method}")


@pytest.mark.parametrize("arguments", ["chian", "chain --engines dbso", "scale --graphs ring", "chain --repeats 0"])
def test_a_mistyped_option_is_refused_before_anything_runs(arguments):
    with pytest.raises(SystemExit, match="2"):
        run.parse(arguments.split())
