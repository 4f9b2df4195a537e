"""A deployment as plain processes on loopback: PostgreSQL, a Temporal server, and workers with homes of their own.

    with Topology(folder) as topology:
        a, b = topology.worker("a"), topology.worker("b", "--queue", "gpu")
        subprocess.run(["replan", "run", "plan.yaml"], env=os.environ | topology.env)
        a.pause(), topology.database.restart(), topology.temporal.kill()

Every part has `start`, `stop`, `kill`, `restart`, `pause`, `resume` and a `log`.
"""

import asyncio
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from replan.activities.programs import TEMPORAL
from support.cli import REPLAN, alive, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Part:
    stop_signal = signal.SIGTERM

    def __init__(self, command, log, **options):
        self.command, self.log, self.options = [*map(str, command)], log, options
        self.process = None

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def is_ready(self):
        raise NotImplementedError

    def start(self, wait=True):
        with self.log.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(self.command, **options | self.options)
        return self.ready() if wait else self

    def ready(self):
        until(lambda: not self.running or self.is_ready(), 90)
        assert self.running, self.log.read_text()[-3000:]
        return self

    def family(self):
        """It and its descendants."""
        with suppress(psutil.NoSuchProcess):
            if self.running:
                return [(first := psutil.Process(self.process.pid)), *first.children(recursive=True)]
        return []

    def _signal(self, number, family):
        for process in (struck := self.family()[: None if family else 1]):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return struck

    def pause(self, family=True):
        self._signal(signal.SIGSTOP, family)

    def resume(self):
        self._signal(signal.SIGCONT, True)

    def kill(self, family=True):
        """With its family, as when the machine is lost. Without, a worker's commands run on."""
        self.pause(family)  # So that none forks, or sees another die.
        struck = self._signal(signal.SIGKILL, family)
        until(lambda: not any(alive(process.pid) for process in struck))
        if self.process:
            self.process.wait()

    def stop(self):
        """In good order. Gives its exit code."""
        self.resume()
        self._signal(self.stop_signal, False)
        return self.process.wait(60)

    def restart(self):
        self.kill()
        return self.start()


class Postgres(Part):
    stop_signal = signal.SIGINT

    def __init__(self, log, folder=None):
        """Its programs come from PATH, or from where Debian keeps them."""
        path = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
        found = shutil.which("postgres", path=path)
        assert found, "PostgreSQL is not installed"
        programs, self.port, self._names = Path(found).resolve().parent, free_port(), itertools.count(1)
        self.folder = Path(tempfile.mkdtemp(prefix="replan-postgres-", dir=folder))
        options = {"cwd": self.folder}
        if os.getuid() == 0:  # It refuses to run as root.
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        first = [programs / "initdb", "-D", "data", "-U", "replan", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(first, check=True, stdout=subprocess.DEVNULL, **options)
        super().__init__(
            [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""], log, **options
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.running:
            self.stop()
        shutil.rmtree(self.folder)

    def url(self, name="postgres"):
        return f"postgresql://replan@127.0.0.1:{self.port}/{name}"

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'ledger{next(self._names)}')}")
        return self.url(name)


class Temporal(Part):
    def __init__(self, folder, *arguments, disk=None):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.program = asyncio.run(TEMPORAL.path())
        command = [self.program, "server", "start-dev", "--ip", "127.0.0.1", "--port", self.port, "--headless"]
        command += ["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=wal", "--log-level", "error"]
        command += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000", *arguments]
        env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(folder)}
        self._starts = 0
        super().__init__(command, folder / "temporal.log", cwd=disk or folder, env=env)

    def start(self, wait=True):
        self._starts = self.log.read_text().count("Temporal Server:") if self.log.exists() else 0
        return super().start(wait)

    def is_ready(self):
        return self.log.read_text().count("Temporal Server:") > self._starts


class Worker(Part):
    def __init__(self, home, log, arguments, env, program):
        self.home = home
        path = f"{Path(REPLAN).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path} | env | {"REPLAN_HOME": str(home)}
        super().__init__([*program, "worker", "--json-logs", *arguments], log, cwd=log.parent, env=env)

    def lines(self):
        """Its log, over all its starts. Anything there that is not JSON is an error."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def is_ready(self):
        return f"worker {self.process.pid}@" in self.log.read_text()


class Topology:
    def __init__(self, folder, *, postgres=True, env=None, disk=None):
        """Without `postgres`, the ledger is one SQLite file that all share. `env` is for workers and commands alike.

        With `disk`, every part keeps its state there, and only its log in `folder`.
        """
        self.folder, self.workers, self.env = Path(folder), {}, dict(env or {})
        self.temporal = Temporal(self.folder, disk=disk)
        self.disk = disk or self.folder
        self.database = Postgres(self.folder / "postgres.log", disk) if postgres else None

    def __enter__(self):
        try:
            self.temporal.start(wait=False)
            url = self.database.start().new_database() if self.database else f"sqlite:///{self.folder}/ledger.db"
            self.env |= {"REPLAN_DATABASE_URL": url, "TEMPORAL_ADDRESS": self.temporal.ready().address}
        except BaseException:
            self.__exit__()
            raise
        return self

    def worker(self, name, *arguments, home=None, env=None, program=(REPLAN,), wait=True):
        """Start one. With `home`, the name of another, the two are on one machine."""
        folder, log = self.disk / f"home-{home or name}", self.folder / f"{name}.log"
        self.workers[name] = Worker(folder, log, arguments, self.env | (env or {}), program)
        return self.workers[name].start(wait)

    def __exit__(self, *_):
        for part in (*self.workers.values(), self.temporal):
            part.kill()
        if self.database:
            self.database.__exit__()
