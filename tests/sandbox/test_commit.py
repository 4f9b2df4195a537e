import errno
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replan.activities.sandbox.commit import put_back, recover, take_back

SETUP = "mkdir d ro; echo 1 >d/a; echo 2 >f; echo 3 >ro/m; chmod 555 ro"
ACTION = "rm -r d f; ln -s f d; mkdir f; echo 4 >f/n; echo 5 >ro/m; chmod 700 ro/m"
WRITES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.link"}


def interrupted(call, point, interruption):
    """Make a call in a child, and interrupt it before its nth write. Returns the child's exit code."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    count = itertools.count()
    sys.addaudithook(lambda event, _: event in WRITES and next(count) == point and interruption())
    try:
        os._exit(1 if call() else 0 if next(count) <= point else 2)
    finally:
        os._exit(3)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def copies(box):
    """Overlays on which ACTION has run, each with its point, and the trees before and after."""
    model, bare = box(SETUP), box(f"{SETUP}; chmod 755 ro; {ACTION}; chmod 555 ro")
    model.run(ACTION)

    def each():
        for point in itertools.count():
            made = box(SETUP)
            made.overlay.folder.mkdir()
            subprocess.run(["cp", "-a", model.overlay.layer, made.overlay.layer], check=True)
            yield point, made

    return each(), model.tree(), bare.tree()


def test_a_commit_and_its_undoing_survive_kill_9_at_every_write(copies):
    each, before, after = copies
    for point, made in each:
        codes = [interrupted(made.commit, point, kill)]
        assert recover(made.overlay) or made.tree() == before
        assert made.commit() == [] and made.tree() == after
        codes.append(interrupted(lambda made=made: take_back(made.overlay), point, kill))
        assert take_back(made.overlay) == [] and made.tree() == before
        assert set(codes) <= {0, -signal.SIGKILL}
        if codes == [0, 0]:
            break
    assert point > 20


def test_what_was_set_aside_comes_back_through_kill_9_and_never_over_anothers_change(copies):
    each, before, after = copies
    _, made = next(each)
    assert made.commit() == []
    for point in itertools.count():
        assert take_back(made.overlay) == [] and made.tree() == before
        code = interrupted(lambda: put_back(made.overlay), point, kill)
        assert put_back(made.overlay) == [] and made.tree() == after
        if code == 0:
            break
    assert point > 10 and take_back(made.overlay) == []
    made.bare("echo theirs >f")
    theirs = made.tree()
    assert [[fact.where for fact in put_back(made.overlay)] for _ in range(2)] == [["f"], ["f"]]
    assert made.tree() == theirs


def test_a_full_disk_at_any_write_leaves_all_or_nothing(copies):
    each, before, after = copies
    for point, made in each:
        code = interrupted(made.commit, point, fill_disk)
        assert (code, made.tree()) in [(1, before), (0, after), (2, after)]
        assert made.commit() == [] and made.tree() == after
        if code == 0:
            break
    assert point > 20


def test_a_cut_off_commit_can_be_taken_back_or_yields_to_a_later_writer(copies):
    each, before, _ = copies
    for point, made in itertools.islice(each, 8):
        interrupted(made.commit, 10 + 3 * point, kill)
        if point % 2:
            assert take_back(made.overlay) == [] and made.tree() == before
        else:
            made.bare("echo theirs >ro/m; chmod 644 ro/m")
            assert [fact.where for fact in made.commit()] == ["ro/m"]
            assert made.tree() == before | {"ro/m": ("-rw-r--r--", b"theirs\n")}


def test_round_trip_with_the_state_inside_the_workspace(box, tmp_path):
    state = tmp_path / "w" / "state"
    made = box(SETUP, workspace=state.parent, folder=state / "layers", hidden=(state,))
    made.run("rm -r d; echo 4 >>f; mkdir d; ls state >seen")
    assert made.run("cat f; ls d", scratch=True) == "2\n4\n"
    assert made.commit() == [] and [made.tree()[name][1] for name in ("f", "seen")] == [b"2\n4\n", b""]
    assert "d/a" not in made.tree() and take_back(made.overlay) == [] and "d/a" in made.tree()


def test_round_trip_with_the_state_on_another_file_system(box):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        made = box(f"{SETUP}; mkfifo d/pipe; chmod 4755 f; touch -d 2001-01-01 f", folder=Path(elsewhere, "layers"))
        before, stamp = made.tree(), (made.workspace / "f").stat().st_mtime_ns
        if trouble := made.overlay.trouble():
            pytest.skip(trouble)
        made.run("rm -r d; echo new >f")
        assert not recover(made.overlay) and take_back(made.overlay) == []
        assert made.commit() == made.commit() == [] and set(made.tree()) == {"f", "ro", "ro/m"}
        assert take_back(made.overlay) == take_back(made.overlay) == []
        assert made.tree() == before and (made.workspace / "f").stat().st_mtime_ns == stamp
        assert made.commit() != [] and made.tree() == before
        made.overlay.discard()


def test_locked_folders_and_files_come_and_go(box):
    made = box(SETUP)
    before = made.tree()
    made.run("echo 6 >ro/m; mkdir -p a/b; touch a/b/c; chmod 0 a/b/c a/b; chmod 555 a")
    assert made.commit() == []
    assert [made.tree()[name][0] for name in ("ro", "a", "a/b", "a/b/c")] == [
        *("dr-xr-xr-x", "dr-xr-xr-x", "dr-x------", "-r--------")
    ]
    assert take_back(made.overlay) == [] and made.tree() == before
    made.overlay.discard()
    assert not made.overlay.folder.exists()


@pytest.mark.parametrize(
    ("ours", "theirs", "paths"),
    [
        ("echo 1 >f", "echo 2 >f", ["f"]),
        ("sed -i s/0/1/ f", "rm f", ["f"]),
        ("rm f", "echo 2 >f", ["f"]),
        ("echo 1 >new", "echo 2 >new", ["new"]),
        ("rm -r d", "touch d/new", ["d", "d/new"]),
        ("touch d/new", "rm -r d; ln -s ../outside d", ["d"]),
        ("echo 1 >d/a", "mv d e; mv other d", ["d/a"]),
        ("mkdir out; touch out/a d/b", "mkdir out; touch out/b d/c; echo 2 >f", []),
    ],
)
def test_a_parallel_change_to_the_same_path_stops_the_commit(box, tmp_path, ours, theirs, paths):
    made = box("mkdir d other ../outside; touch d/a other/a; echo 0 >f")
    made.run(f"{ours}; touch also")
    made.bare(theirs)
    before = made.tree()
    assert [fact.where for fact in made.commit()] == paths
    assert made.tree() == before if paths else made.tree().items() > before.items()
    assert not list((tmp_path / "outside").iterdir())


def test_of_commits_that_race_for_a_path_one_wins(box, tmp_path):
    rivals = [box(workspace=tmp_path / "shared") for _ in range(3)]
    for number, made in enumerate(rivals):
        made.run(f"echo {number} | tee a b c")
    with ThreadPoolExecutor() as pool:
        facts = list(pool.map(lambda made: made.commit(), rivals))
    assert facts.count([]) == 1
    assert {content for _, content in rivals[0].tree().values()} == {b"%d\n" % facts.index([])}


def test_taking_back_leaves_what_others_changed_and_follows_no_link(box, tmp_path):
    made = box("mkdir d ../outside; echo 0 | tee a b d/c")
    made.run("echo 1 | tee a b; rm d/c; mkdir kept cached")
    assert made.commit() == []
    made.bare("echo 2 >a; touch kept/theirs; mkdir cached/__pycache__; rmdir d; ln -s ../outside d")
    for _ in range(2):
        assert sorted(fact.where for fact in take_back(made.overlay)) == ["a", "d/c", "kept"]
    contents = {name: content for name, (_, content) in made.tree().items()}
    assert contents == {"a": b"2\n", "b": b"0\n", "d": "../outside", "kept": False, "kept/theirs": b""}
    assert not list((tmp_path / "outside").iterdir())


_paths = st.sampled_from(["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"])
_OPERATIONS = [
    *("echo {n} >{p}", "echo {n} >>{p}", "mkdir -p {p}", "mkdir -p {p}; echo {n} >{p}/b", "rm -rf {p}", "touch {p}"),
    *("rm -rf {p}; mkdir {p}", "rm -rf {p}; echo {n} >{p}", "rm -rf {p}; ln -s {q} {p}", "chmod 7{n}{n} {p}"),
    *("rm -rf {q}; mv -T {p} {q}", "cp -RT {p} x; rm -rf {q}; mv -T x {q}; rm -rf x"),
]
_operation = st.builds(str.format, st.sampled_from(_OPERATIONS), p=_paths, q=_paths, n=st.integers(0, 7))
_scripts = st.lists(_operation, min_size=4, max_size=10).map(lambda lines: "\n".join(["set +e", *lines, "true"]))


@settings(max_examples=12)
@given(setup=_scripts, action=_scripts)
def test_a_commit_gives_what_running_bare_gives_and_taking_back_restores(box, setup, action):
    made, bare = box(setup), box(setup)
    before = made.tree()
    made.run(action)
    bare.bare(action)
    assert made.tree() == before
    assert made.commit() == [] and made.tree() == bare.tree()
    assert take_back(made.overlay) == [] and made.tree() == before
