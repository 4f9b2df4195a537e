"""Using the installed `replan` command as a user would, with a home and a workspace of the test's own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
REPLAN = str(Path(sys.executable).with_name("replan"))


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cli:
    def __init__(self, home, workspace, run_id):
        self.home, self.dir, self.id = home, workspace, run_id
        self.env = os.environ | {"REPLAN_HOME": str(home)}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self.started = []

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text) if isinstance(text, str) else json.dumps(text))
        return path

    def lines(self, name):
        path = self.dir / name
        return path.read_text().splitlines() if path.exists() else []

    def start(self, *args, env=None, program=(REPLAN,), **options):
        if env or program != (REPLAN,):  # Shared workers would not have these variables, or this patch.
            env = {"REPLAN_WORKERS": "never"} | (env or {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        process = subprocess.Popen([*program, *map(str, args)], cwd=self.dir, env=self.env | (env or {}), **options)
        self.started.append(process)
        return process

    def finish(self, process, code=0):
        stdout, stderr = process.communicate(timeout=170)
        assert process.returncode == code, f"exit {process.returncode}\n{stdout[-3000:]}\n{stderr[-6000:]}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, code, stdout, stderr)

    def __call__(self, *args, code=0, **options):
        return self.finish(self.start(*args, **options), code)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def run(self, plan, *args, **options):
        self.write("plan.yaml", plan)
        return self.json("run", "plan.yaml", "--id", self.id, *args, **options)

    def launch(self, plan, *args, **options):
        self.write("plan.yaml", plan)
        return self.start("run", "plan.yaml", "--id", self.id, "--json", "-q", *args, **options)

    def resolve(self, *args, **options):
        return self.json("resolve", self.id, *args, **options)

    def status(self):
        return self.json("status", self.id)

    def server_pid(self):
        return int((self.home / "temporal" / "server.lock").read_text())

    def kill_server(self):
        os.kill(pid := self.server_pid(), signal.SIGKILL)
        until(lambda: not alive(pid))

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


def states(status):
    return {id: node["state"] for id, node in status["nodes"].items()}


def outputs(status):
    return {id: node["output"] for id, node in status["nodes"].items()}


def reasons(status):
    return [(each["node"], each["reason"]) for each in status["escalations"]]
