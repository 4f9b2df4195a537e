"""A large run is read from a snapshot and in parts. That must tell what its whole history tells.

The histories come from the simulation, with scripted outcomes.
"""

import json
import weakref
from collections import Counter

import networkx as nx
import pytest

from replan.activities.ledger import reading
from replan.activities.ledger.store import Ledger
from replan.cli import output
from replan.client.create import create
from replan.client.parent import Parent
from replan.console import runs
from replan.planner.run.messages import DONE_WHEN, split_id
from replan.views import history, snapshots, summary, watchlist
from replan.views.dossier import dossier
from replan.views.status import RunView
from replan.views.watched import WatchedRun, is_routine, label
from support.cli import until
from support.random_world import RandomWorld


@pytest.fixture
def ledger():
    with Ledger() as ledger:
        yield ledger


def story(ledger, folder, seed):
    """A stored run with no history yet, and the history that it is to have, which ends at any point."""
    world = RandomWorld(seed)
    run = create(ledger, world.state.plan, f"r{seed}", folder).run
    for _ in range(world.dice.randrange(10, 90)):
        if not world.state.ended:
            world.step(people=True)
    return run, world.history, world.dice


def shown(view):
    tracks = view.spans(view.attempted())
    tallies = {id: view.tally(id) for id, node in view.nodes.items() if node.items}
    return view.tally(), tallies, tracks, view.pauses, view.notable(), view.written, view.budget, view.shape.pages


@pytest.mark.slow
def test_a_snapshot_or_an_earlier_look_changes_nothing_that_is_told(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "ENTRIES", 0)
    bridged = escalated = 0
    for seed in range(25):
        run, entries, dice = story(ledger, tmp_path, seed)
        following, cut = WatchedRun(ledger, run), dice.randrange(len(entries))
        for part in (entries[: cut + 1], *([entry] for entry in entries[cut + 1 :])):
            ledger.append(run.id, part)
            following.catch_up()
            if part[0].seq == 1:
                RunView(ledger, run).full()
                shown(following)
        ids = [entry.data["id"] for entry in entries if entry.kind == "escalated"][-3:]

        def told(run=run, ids=ids):
            (view := WatchedRun(ledger, run)).catch_up()
            return shown(view), [dossier(ledger, run.id, id) for id in ids], Parent(ledger, run).plan()

        quick = told()
        (file,) = ledger.home.run(run.key).path.glob("view-*")
        file.unlink()
        assert quick == told(), seed
        assert quick[0] == shown(following), seed

        assert following.tally() == Counter(label(node) for id, node in following.nodes.items() if id != DONE_WHEN)
        assert [each.seq for each in following.notable()] == [
            each.seq for each in ledger.entries(run.id) if not is_routine(each)
        ]
        pages = range(1, runs.history(following, 1, routine=True).pages + 1)
        lines = [line.seq for page in pages for line in runs.history(following, page, routine=True).items]
        assert lines == [entry.seq for entry in reversed(entries)]
        needs = following.shape.needs
        graph = nx.DiGraph({id: set(each) for id, each in needs.items()}).reverse()
        assert following.shape.pages == [list(nx.lexicographical_topological_sort(graph, key=list(needs).index))]
        for each in following.escalations.values():
            if each.node and not each.about_requires:
                group = split_id(each.node)[0]
                assert set(following.shape.blocked_by(each)) == {group, *nx.descendants(graph, group)} - {each.node}
        bridged, escalated = bridged + bool(following.bridges), escalated + bool(following.escalations)
    assert bridged and escalated

    every = summary.summaries(ledger)
    assert reading.run_ids(ledger) == {run.id: run.status in ("verified", "aborted") for run in every}
    assert reading.open_counts(ledger) == {run.id: len(run.escalations) for run in every if run.escalations}


@pytest.mark.parametrize("terminal", [False, True])
def test_a_history_is_printed_the_same_in_parts(ledger, tmp_path, monkeypatch, capsys, terminal):
    run, entries, _ = story(ledger, tmp_path, 3)
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)

    def printed():
        output.print_history(*history.in_parts(ledger, run.id, None))
        text = capsys.readouterr().out
        output.print_history_as_json(history.in_parts(ledger, run.id, None)[0])
        return text, capsys.readouterr().out

    assert printed() == ("", "[]\n")
    ledger.append(run.id, entries)
    whole = printed()
    monkeypatch.setattr(history, "_PART", 4)
    assert printed() == whole
    assert [each["seq"] for each in json.loads(whole[1])] == [entry.seq for entry in entries]


def test_a_run_that_nobody_looks_at_leaves_memory(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(watchlist, "IDLE_SECONDS", 0.05)
    watched = watchlist.Watchlist(ledger)
    with watched.open(story(ledger, tmp_path, 0)[0].id) as view:
        kept = weakref.ref(view)
    del view
    until(lambda: kept() is None)
