import json
import time

import psutil
import pytest

from support.cli import outputs, states

pytestmark = pytest.mark.slow

GB = 1 << 30


def run_watching_memory(cli, plan, code=0):
    """The peak is of the worker, everything under it, and the server."""
    with (cli.dir / "status.json").open("w") as out:
        run, peak = cli.launch(plan, stdout=out), 0
    while run.poll() is None:
        try:
            family = [worker := psutil.Process(run.pid), *worker.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))
        except psutil.Error:
            pass
        time.sleep(0.5)
    assert run.returncode == code, run.stderr.read()
    assert 0 < peak < GB
    return json.loads((cli.dir / "status.json").read_text())


def test_ten_thousand_nodes(fresh):
    fresh.write("f.py", "def f(): pass")
    needs = {n: [f"n{n - 1000}", f"n{n - 1000 - n % 7}"] * (n >= 1010) for n in range(10_000)}
    status = run_watching_memory(fresh, {"nodes": {f"n{n}": {"call": "f:f", "needs": needs[n]} for n in needs}})
    assert list(states(status).values()) == ["verified"] * 10_000
    assert len(fresh("status", fresh.id).stdout.splitlines()) < 70


def test_a_for_each_five_thousand_wide(fresh):
    fresh.write("f.py", "def square(n: int): return n * n")
    plan = {"nodes": {"each": {"for_each": "lists.range(5000)", "call": "f:square", "with": {"n": "${{ item }}"}}}}
    assert outputs(run_watching_memory(fresh, plan))["each"] == [n * n for n in range(5000)]


def test_a_large_output_and_a_command_that_prints_a_gigabyte(fresh):
    fresh.write("f.py", "def size(text: str): return len(text)")
    nodes = {
        "large": {"run": "head -c 20000000 /dev/zero | tr '\\0' x"},
        "reads": {"needs": "large", "call": "f:size", "with": {"text": "${{ nodes.large.output }}"}},
        "loud": {"run": f"head -c {GB} /dev/zero"},
        "refused": {"needs": "loud", "call": "f:size", "with": {"text": "${{ nodes.loud.output }}"}},
    }
    status = run_watching_memory(fresh, {"nodes": nodes}, code=3)
    assert (outputs(status)["reads"], states(status)["loud"]) == (20_000_000, "verified")
    assert "64 MB" in status["nodes"]["refused"]["facts"][0]["actual"]
    (log,) = fresh.json("logs", fresh.id, "loud")
    assert log["bytes"] == GB
    (fresh.dir / log["path"]).unlink()
