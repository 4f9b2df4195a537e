"""The process that stays with one command, so that the command can outlive its worker.

In the command's folder it writes `stdout`, `stderr` and, last of all, `result`. The keeper and the
command both hold the lock on `pid`. So a free lock with no result means that both died.
"""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any

from replan.activities.processes.logs import Log, pump

GRACE_SECONDS = 2.0
"""Between asking a process group to end and killing it."""
KILLED = {code for s in (signal.SIGKILL, signal.SIGTERM) for code in (-s, 128 + s)}
"""How a command, or the shell around it, exits when something outside ended it."""


def signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def serve(fds: list[int]) -> None:
    """A keeper that has nothing left of one command takes the next, which saves a fork."""
    worker = socket.socket(fileno=fds[0])
    while locks := socket.recv_fds(worker, 1, 1)[1]:
        os.set_inheritable(locks[0], False)
        with worker.makefile("rb") as channel:
            job = json.loads(channel.readline())
        if pipes := _keep(job, worker.fileno(), locks[0]):
            worker.close()
            pump(pipes, (), None, job["most_output"])  # A server that the command left behind may go on logging.
            return
        worker.sendall(b".")


def _keep(job: dict[str, Any], worker: int, lock: int) -> dict[int, Log]:
    """Gives the pipes that are still open."""
    logs = [Log(os.path.join(job["folder"], name), job["markers"]) for name in ("stdout", "stderr")]
    pipes: dict[int, Log] = {}
    result: dict[str, Any]
    os.ftruncate(lock, 0)  # From here on, the command may have run.
    try:
        process = subprocess.Popen(
            job["argv"],
            cwd=job["cwd"],
            env=job["env"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[lock],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        result = {"error": str(error)}
    else:
        os.write(lock, str(process.pid).encode())
        assert process.stdout and process.stderr
        pipes = {process.stdout.fileno(): logs[0], process.stderr.fileno(): logs[1]}
        result = _watch(process, pipes, job, worker)
        pipes = {os.dup(fd): log for fd, log in pipes.items()}
        process.stdout.close()
        process.stderr.close()
    for log in logs:
        log.flush()
    unfinished = os.path.join(job["folder"], "result.part")
    with open(unfinished, "w") as file:
        json.dump(result | {"stdout": logs[0].size}, file)
    os.rename(unfinished, os.path.join(job["folder"], "result"))
    os.close(lock)
    for log in () if pipes else logs:
        log.close()
    return pipes


def _watch(process: subprocess.Popen[bytes], pipes: dict[int, Log], job: dict[str, Any], worker: int) -> dict[str, Any]:
    exited, announce = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(announce)

    threading.Thread(target=wait, daemon=True).start()
    logs, deadline, most = list(pipes.values()), job["deadline"], job["most_output"]
    try:
        until = [exited] if job["outlives"] else [exited, worker]
        stopped = pump(pipes, until, deadline and deadline - time.time(), most) != exited
        if stopped:
            signal_group(process.pid, signal.SIGTERM)
            pump(pipes, [exited], GRACE_SECONDS, most)
        if stopped or process.returncode in KILLED:
            signal_group(process.pid, signal.SIGKILL)
            pump({}, [exited], None)
        pump(pipes, (), 0.1, most)
    except OSError:  # The log cannot be written. Leave no result, and nothing running.
        signal_group(process.pid, signal.SIGKILL)
        raise
    finally:
        os.close(exited)
    if most and sum(log.size for log in logs) > most:
        signal_group(process.pid, signal.SIGKILL)
        return {"overflowed": True}
    return {"timed_out": True} if stopped else {"code": process.returncode}
