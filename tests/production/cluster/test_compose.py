"""docker/compose.yaml's own commands, variables and health checks, as plain processes on loopback. Run with --cluster.

Hosts, ports and volumes are replaced. PostgreSQL is the topology's, since its image sets it up in its own way.
"""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml

from replan.activities.programs import TEMPORAL
from support.cli import ROOT, Cli, outputs, reasons, until
from support.topology import Part, Postgres, Temporal, free_port

SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]


class Service(Part):
    def __init__(self, name, folder, places, given):
        self.spec, self._places = SERVICES[name], places | {"9464": free_port(), "/home/temporal": folder}
        programs = [Path(sys.executable).parent, TEMPORAL.at_hand().parent, os.environ["PATH"]]
        self.env = {"PATH": os.pathsep.join(map(str, programs)), "REPLAN_HOME": str(folder / name)}
        self.env |= {"HOME": os.environ["HOME"], "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        for key, value in self.spec.get("environment", {}).items():
            self.env[key] = re.sub(r"\$\{(\w+):\?.*\}", lambda found: given[found[1]], self.here(value))
        command = self.spec["command"]
        command = [name, *shlex.split(command)] if name == "temporal" else command  # Its image has an entry point.
        super().__init__(map(self.here, command), folder / f"{name}.log", cwd=folder, env=self.env)

    def here(self, text):
        return re.sub("|".join(map(re.escape, self._places)), lambda found: str(self._places[found[0]]), text)

    def is_ready(self):
        test = self.spec.get("healthcheck", {}).get("test", ["CMD", "true"])[1:]
        return subprocess.run([*map(self.here, test)], env=self.env, capture_output=True).returncode == 0


@pytest.fixture
def up(tmp_path):
    Temporal(tmp_path)  # This fetches the program.
    given = {"POSTGRES_PASSWORD": secrets.token_hex(16), "REPLAN_SIGNING_KEY": secrets.token_hex(32)}
    with Postgres(tmp_path / "postgres.log") as database:
        with psycopg.connect(database.url(), autocommit=True) as connection:
            connection.execute("CREATE DATABASE replan")
            connection.execute(f"ALTER ROLE replan PASSWORD '{given['POSTGRES_PASSWORD']}'")
            (database.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
            connection.execute("SELECT pg_reload_conf()")
        places = {"postgres:5432": f"127.0.0.1:{database.port}", "0.0.0.0": "127.0.0.1"}
        places |= {port: free_port() for port in ("7233", "8233", "8420", "8421")}
        places["temporal:7233"] = f"127.0.0.1:{places['7233']}"
        parts = {name: Service(name, tmp_path, places, given) for name in SERVICES if name != "postgres"}
        try:
            parts["temporal"].start()
            for part in [part.start(wait=False) for part in parts.values() if not part.running]:
                part.ready()
            yield parts
        finally:
            for part in parts.values():
                part.kill()


def test_only_loopback_is_published_and_every_volume_is_named():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:8233:8233", "127.0.0.1:8420:8421"]
    assert all(volume[0].isalpha() for service in SERVICES.values() for volume in service.get("volumes", ()))


def test_the_console_reads_and_answers_a_run_that_the_workers_have_and_they_stop_gracefully(up, tmp_path):
    console, workers = up["console"], [up["worker-a"], up["worker-b"]]
    cli = Cli(tmp_path / "console", tmp_path / "workspace", "r")
    cli.env = console.env
    slow = {"needs": "asks", "call": "os:system", "with": {"command": "echo began >> log; sleep 2"}}
    status = cli.run({"nodes": {"asks": {"run": "echo $REPLAN_HOME; false"}, "slow": slow}}, code=3)
    assert reasons(status) == [("asks", "exhausted")]

    token = re.search(r"#token=(\S+)", console.log.read_text())[1]
    headers = {"host": console.here("127.0.0.1:8420"), "authorization": f"Bearer {token}"}
    with httpx.Client(base_url=console.here("http://127.0.0.1:8421/api"), headers=headers, timeout=60) as published:
        assert published.get("/runs", headers={"authorization": ""}).status_code == 401
        assert str(tmp_path / "worker-") in published.get("/runs/r/logs", params={"node": "asks"}).text
        answered = published.post("/runs/r/escalations/e1/answer", json={"choice": "run", "run": "echo mended"})
        assert answered.json()["needs_resume"] is False
        until(lambda: cli.lines("log"))
        for worker in workers:
            worker.process.terminate()
        assert [worker.process.wait(45) for worker in workers] == [0, 0]
        assert all(json.loads(line) for worker in workers for line in worker.log.read_text().splitlines())
        workers[0].start()
        until(lambda: '"status":"verified"' in published.get("/runs").text)
    assert (outputs(cli.status()), cli.lines("log")) == ({"asks": "mended", "slow": 0}, ["began"])
    assert httpx.get(console.env["REPLAN_TEMPORAL_UI_URL"]).status_code == 200
