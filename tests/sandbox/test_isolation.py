import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from replan.activities.home import Home
from replan.activities.sandbox import mounts
from replan.activities.sandbox.bubblewrap import Unavailable, probe
from replan.activities.sandbox.overlay import base_environment
from replan.activities.sandbox.warden import STOPPED
from replan.planner.errors import BadInput

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def python(code):
    return [sys.executable, "-S", "-c", code]


def plant(root, *names, text="SECRET"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755 if text.startswith("#!") else 0o644)


@pytest.fixture
def home(bubblewrap, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    plant(tmp_path / "me", ".ssh/key", ".netrc", ".cargo/credentials.toml", ".local/share/app/token")
    return tmp_path / "me"


@pytest.mark.parametrize("program", ["/bin/false", "/bin/true", "/no/such/program"])
def test_a_program_that_starts_no_sandbox_is_reported(program, tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAN_BWRAP_BIN", program)
    found = probe(Home(tmp_path))
    assert isinstance(found, Unavailable) and program in found.why


def test_other_systems_have_no_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert probe(Home(tmp_path)) == Unavailable("The sandbox needs Linux.")


def test_the_environment_holds_only_what_is_allowed_and_stays_out_of_argv(box):
    made = box()
    made.env = base_environment({"PATH": "/usr/bin", "TOKEN": "no", "KEY": "s3cret", "HOME": "/me"}, ["KEY"])
    assert "s3cret" not in " ".join(made.argv(["env"]))
    seen = dict(line.split("=", 1) for line in made.run(["env"]).splitlines())
    assert seen == made.env | {"PWD": str(made.workspace)} and "TOKEN" not in seen
    made.env["LD_PRELOAD"] = "planted.so"
    with pytest.raises(BadInput, match="LD_PRELOAD"):
        made.argv("true")


def test_this_python_runs_inside_with_its_packages(box):
    code = "import sys, pathspec, replan.planner.errors; print(sys.prefix)"
    assert box().run([sys.executable, "-c", code]).strip() == sys.prefix


def test_writes_outside_the_view_do_not_reach_the_host(box, tmp_path):
    plant(tmp_path, "readable/file", "outside/file")
    made = box(f"ln -s {tmp_path}/readable/file one; ln -s {tmp_path}/outside/file two", read=(tmp_path / "readable",))
    with (tmp_path / "outside/file").open("a") as held:
        script = f"cat one; set +e; echo x >one; echo x >two; echo x >../three; echo x >/proc/self/fd/{held.fileno()}"
        done = made.attempt(f"{script}; echo x >$HOME/a && echo x >$TMPDIR/b", pass_fds=[held.fileno()])
    assert (done.returncode, done.stdout) == (0, "SECRET")
    assert (tmp_path / "readable/file").read_text() == (tmp_path / "outside/file").read_text() == "SECRET"
    assert not (tmp_path / "three").exists() and made.changes() == {}


def test_it_has_no_capabilities_and_shares_nothing_writable(box):
    script = "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status; readlink /proc/self/ns/*; cat /proc/mounts"
    made = box()
    lines = made.run(script).splitlines()
    assert [int(line.split()[1], 16) for line in lines[:3]] == [0, 0, 1]
    assert not {os.readlink(f"/proc/self/ns/{name}") for name in ("pid", "ipc", "uts", "net", "user")} & set(lines)
    table = [line.split() for line in lines if " " in line]
    writable = {row[1] for row in table if row[3].startswith("rw") and row[0] != "overlay"}
    assert writable == {"/tmp", "/var/tmp", "/run", "/dev/shm", "/dev/pts"}


@pytest.mark.parametrize("workspace", ["project", ".", ".."])
def test_the_home_and_the_state_folder_are_out_of_sight(box, home, workspace):
    state = home / "project" / "state"
    plant(state, "ledger")
    made = box("echo old >file", (home / workspace).resolve(), state / "layers", hidden=(state,), read=(home.parent,))
    search = f"grep -rs SECRET {home.parent} || true"
    assert made.run(f"echo new >file; {search}; ! touch {state}/planted") == ""
    assert made.run(f"cat file; touch checked; {search}", scratch=True) == "new\n"
    assert made.changes() == {"file": "modified"}
    assert made.commit() == [] and (made.workspace / "file").read_text() == "new\n"


def test_a_command_that_never_started_is_told_from_one_that_exits_1(box):
    made = box()
    assert [made.attempt(argv).returncode for argv in (["false"], ["no-such-program"])] == [1, STOPPED]
    assert made.run("ls /proc/self/fd").split() == ["0", "1", "2", "3"]  # The last is the listing's own.


def test_a_workspace_inside_the_state_folder_is_all_that_shows_of_it(box, tmp_path):
    plant(tmp_path, "state/ledger")
    made = box("touch a", tmp_path / "state/work", hidden=(tmp_path / "state",))
    assert made.run("ls ..; mv a b") == "work\n"
    assert made.changes() == {"a": "deleted", "b": "added"}


def test_a_workspace_named_through_a_link_is_there_by_both_names(box, tmp_path):
    plant(tmp_path, "real/file", text="x")
    (tmp_path / "link").symlink_to("real")
    assert box(workspace=tmp_path / "link").run(f"cat {tmp_path}/link/file {tmp_path}/real/file") == "xx"


def test_toolchains_run_without_the_credentials_beside_them(box, home):
    plant(home, "notes", "lib/private", ".pyenv/token", "conda/.condarc")
    plant(home, ".rustup/data", ".pyenv/versions/data", "conda/lib/data", text="ok\n")
    plant(home, "bin/mine", ".local/share/pipx/tool/bin/tool", text="#!/bin/sh\necho ok")
    plant(home, ".cargo/bin/rustup", text="#!/bin/sh\ncat ~/.rustup/data")
    plant(home, ".pyenv/shims/shim", text=f"#!/bin/sh\ncat {home}/.pyenv/versions/data")
    plant(home, "conda/bin/snake", text=f"#!/bin/sh\ncat {home}/conda/lib/data")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to("../share/pipx/tool/bin/tool")
    folders = [str(home / name) for name in ("", "bin", ".cargo/bin", ".pyenv/shims", ".local/bin", "conda/bin")]
    made = box(path=":".join(folders))
    made.env["PATH"] = ":".join([*folders, str(home / ".ssh"), os.defpath])
    assert made.run(f"mine; tool; rustup; shim; snake; ! grep -rs SECRET {home}") == "ok\n" * 5


def test_settings_that_are_not_for_everyone_are_masked_even_for_their_owner(box, tmp_path, monkeypatch):
    plant(tmp_path / "etc", "shadow", "private/key", "public")
    (tmp_path / "etc/shadow").chmod(0o640)
    (tmp_path / "etc/private").chmod(0o700)
    monkeypatch.setattr(mounts, "_SETTINGS", (tmp_path / "etc",))
    assert box(read=(tmp_path / "etc",)).run(f"grep -rsl SECRET {tmp_path}/etc || true") == f"{tmp_path}/etc/public\n"


@pytest.mark.parametrize("network", [False, True])
def test_listeners_on_the_host_are_out_of_reach(box, tmp_path, monkeypatch, network):
    made = box(workspace=tmp_path / "w", network=network)
    monkeypatch.chdir(made.workspace)  # A socket's path must be short.
    addresses = [("127.0.0.1", 0), "inside", "../outside", f"\0replan-test-{os.getpid()}"]
    families = [socket.AF_INET, *[socket.AF_UNIX] * 3]
    servers = [
        socket.create_server(address, family=family) for address, family in zip(addresses, families, strict=True)
    ]
    targets = [(int(server.family), server.getsockname()) for server in servers]
    said = made.run(python(f"import socket\nfor f, a in {targets}: print(socket.socket(f).connect_ex(a) == 0)")).split()
    for server in servers:
        server.close()
    assert said[:3] == [str(network), "False", "False"]
    if not network or KERNEL >= (6, 12):
        assert said[3] == "False"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, None])
def test_nothing_outlives_the_sandbox(box, number):
    made = box()
    argv = made.argv("setsid sleep 60 & echo up; read line")
    with subprocess.Popen(argv, env=made.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        inside = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number) if number else process.stdin.close()
        began = time.monotonic()
        assert process.stdout.read() == b"" and time.monotonic() - began < 30
    assert len(inside) >= 4


def test_memory_is_capped_across_processes_and_reserving_is_free(box):
    made = box(memory_bytes=100 << 20)
    assert made.run(python("import mmap; mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE); print('ok')")) == "ok\n"
    done = made.attempt(python("import os, time; os.fork(); held = b'x' * (60 << 20); time.sleep(20)"))
    assert done.returncode == STOPPED and "100 MiB of memory" in done.stderr


def test_processes_and_file_sizes_are_capped(box):
    made = box(processes=20, file_bytes=1000)
    done = made.attempt("for n in $(seq 40); do sleep 20 & done; wait")
    assert done.returncode and ("20 processes" in done.stderr or "fork" in done.stderr)
    assert made.run("head -c 5000 /dev/zero >big || wc -c <big") == "1000\n"


@pytest.mark.skipif(KERNEL < (6, 14), reason="before that, only the warden's count holds root back")
def test_forking_is_capped_by_the_kernel_even_while_the_warden_is_not_looking(box):
    made = box(processes=20)
    argv = made.argv("echo up; read line; trap 'echo $n' EXIT; for n in $(seq 600); do sleep 20 & done")
    with subprocess.Popen(argv, env=made.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as warden:
        assert warden.stdout.readline() == b"up\n"
        warden.send_signal(signal.SIGSTOP)
        warden.stdin.write(b"\n")
        forks = int(warden.stdout.readline())
        warden.kill()
    assert forks <= max(20 + 300, 8 * os.cpu_count()) + 1


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="it takes root to become another user")
def test_an_ordinary_user_gets_the_same(bubblewrap):
    """In a mount namespace of its own, where root's home gives way to just the programs that the tests need."""
    checkout = Path(__file__).parents[2]
    needed = [sys.base_prefix, sys.prefix, bubblewrap.path.parents[1], checkout]
    argv = [bubblewrap.path, "--dev-bind", "/", "/", "--tmpfs", Path.home(), "--perms", "1777", "--tmpfs", "/tmp"]
    argv += [part for path in needed if path != Path("/") for part in ("--dir", path, "--ro-bind", path, path)]
    argv += ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", sys.executable, "-m", "pytest", "-q"]
    argv += ["-p", "no:cacheprovider", "tests/sandbox", "-k", "capped or locked or round_trip or out_of_sight"]
    env = {"PATH": os.defpath, "HOME": "/tmp/me", "USER": "me", "REPLAN_BWRAP_BIN": str(bubblewrap.path)}
    done = subprocess.run(argv, cwd=checkout, env=env, capture_output=True, text=True)
    if "No sandbox can start" in done.stdout or done.stderr.startswith(("bwrap:", "setpriv:")):
        pytest.skip(f"an ordinary user gets no sandbox here: {done.stderr or done.stdout}")
    assert done.returncode == 0, done.stdout + done.stderr
