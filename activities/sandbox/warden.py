"""The process that stays outside one sandbox and holds it to the limits that bubblewrap has no option for.

Usage: python -I -S warden.py FOLDER MEMORY_BYTES PROCESSES FILE_BYTES BWRAP ARGUMENT...

bubblewrap runs as process 1 of a namespace made here. So when the warden exits, nothing is left that could still
write to a layer. This file is run by its path, and imports little, since every command waits for it.
"""

import ctypes
import fcntl
import os
import resource
import signal
import struct
import sys

STOPPED = 125
"""The exit code when the sandbox could not start or went over a limit. The reason is on stderr."""
_STATUS_FD = 3
"""Where bubblewrap is told to give the exit code of a command that it did start."""
_SPARE_BYTES = 1 << 30
_POLL_SECONDS = 0.05
_OWN_PROCESSES = 3
"""The warden and bubblewrap's two."""
_RESERVED_PIDS = 300
"""The kernel does not reuse ids below this."""

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_MS_NOSUID_NODEV_NOEXEC, _PR_SET_PDEATHSIG = 0xE, 1
_MOUNT_SETATTR, _AT_FDCWD, _MOUNT_ATTR_RDONLY = 442, -100, 1
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 444, 446, 1
_libc = ctypes.CDLL(None, use_errno=True)


def _must(result: int, what: str) -> None:
    if result < 0:
        raise OSError(f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def _syscall(*arguments: int | bytes) -> int:
    return int(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:  # The process has just ended.
        return b""


def _write(path: str, text: object) -> None:
    with open(path, "w") as file:
        file.write(str(text))


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    _must(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS | _CLONE_NEWPID), "create a user namespace")
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{uid} {uid} 1")
    _write("/proc/self/gid_map", f"{gid} {gid} 1")
    # bubblewrap lends the host's own /dev/null and the like, and root needs no capability to chmod those.
    read_only = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    _must(_syscall(_MOUNT_SETATTR, _AT_FDCWD, b"/dev", 0, read_only, len(read_only)), "protect /dev")
    for name in (b"null", b"zero", b"full", b"random", b"urandom", b"tty"):  # In a container each may be a mount.
        _syscall(_MOUNT_SETATTR, _AT_FDCWD, b"/dev/" + name, 0, read_only, len(read_only))


def _confine(processes: int, file_bytes: int) -> None:
    _must(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_NOSUID_NODEV_NOEXEC), None), "mount /proc")
    _write("/proc/self/oom_score_adj", 1000)
    # Root is exempt from RLIMIT_NPROC, but not from running out of ids. Before Linux 6.14 pid_max is the whole host's.
    if tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) >= (6, 14):
        least = 8 * os.sysconf("SC_NPROCESSORS_CONF")
        _write("/proc/sys/kernel/pid_max", min(max(processes + _RESERVED_PIDS, least), 1 << 22))
    limits = {resource.RLIMIT_NPROC: processes, resource.RLIMIT_FSIZE: file_bytes, resource.RLIMIT_CORE: 0}
    for name, most in limits.items():
        hard = resource.getrlimit(name)[1]
        resource.setrlimit(name, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    # Abstract sockets come with the host's network, when that is shared. Linux 6.12 can keep them apart.
    scope = struct.pack("3Q", 0, 0, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    if (rules := _syscall(_LANDLOCK_CREATE_RULESET, scope, len(scope), 0)) >= 0:
        _must(_syscall(_LANDLOCK_RESTRICT_SELF, rules, 0), "shut out the host's abstract sockets")


def _start(argv: list[str], processes: int, file_bytes: int, status: int) -> int:
    """Fork bubblewrap. Once this returns, /proc shows the sandbox's processes alone."""
    # Python may have added LC_CTYPE to os.environ.
    env = dict(pair.split(b"=", 1) for pair in _read("/proc/self/environ").split(b"\0") if b"=" in pair)
    _unshare()
    ours, theirs = os.pipe()
    if not (child := os.fork()):
        os.close(ours)
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        os.write(theirs, b".")  # Fails if the warden died too early for that to notice.
        _confine(processes, file_bytes)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # The keeper's lock is a file in the state folder, open for writing.
        os.dup2(status, _STATUS_FD)
        os.closerange(_STATUS_FD + 1, theirs)
        os.closerange(theirs + 1, os.sysconf("SC_OPEN_MAX"))
        os.execve(argv[0], argv, env)
    os.close(theirs)
    while os.read(ours, 1):
        pass
    return child


def _total(texts: list[bytes], *fields: bytes) -> int:
    return sum(int(line.split()[1]) for text in texts for line in text.split(b"\n") if line.startswith(fields))


def _excess(memory_bytes: int, processes: int) -> str | None:
    """Memory is measured, since RLIMIT_AS and RLIMIT_DATA count what a runtime reserves, and only for one process."""
    folders = [f"/proc/{name}" for name in os.listdir("/proc") if name.isdigit()]
    statuses = [_read(f"{folder}/status") for folder in folders]
    if _total(statuses, b"Threads:") > processes:
        return f"more than {processes - _OWN_PROCESSES} processes and threads"
    if _total(statuses, b"RssAnon:", b"RssShmem:", b"VmSwap:") << 10 > memory_bytes:
        shares = [_read(f"{folder}/smaps_rollup") for folder in folders]  # Slower, but counts a shared page once.
        if _total(shares, b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:") << 10 > memory_bytes:
            return f"more than {memory_bytes >> 20} MiB of memory"
    return None


def _free(fd: int) -> int:
    disk = os.fstatvfs(fd)
    return disk.f_bavail * disk.f_frsize


def _run(folder: str, memory_bytes: int, processes: int, file_bytes: int, argv: list[str]) -> int:
    fcntl.flock(
        layers := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX
    )  # overlayfs must not mount one layer twice at a time.
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    floor = min(_SPARE_BYTES, _free(layers) // 2)  # The ledger may be on this disk.
    heard, told = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    child = _start(argv, processes, file_bytes, told)
    os.close(told)
    while True:
        received = signal.sigtimedwait(awaited, _POLL_SECONDS)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            if code == 1 and b"exit-code" not in os.read(heard, 4096):  # Its own failure, which no `exit` may excuse.
                return STOPPED
            return code if code >= 0 else 128 - code
        excess = "nearly all of the free disk" if _free(layers) < floor else _excess(memory_bytes, processes)
        if excess or (received and received.si_signo == signal.SIGTERM):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            if excess:
                raise OSError(f"the command was ended for using {excess}")
            return 128 + signal.SIGTERM


def main(folder: str, memory_bytes: str, processes: str, file_bytes: str, *argv: str) -> None:
    try:
        code = _run(folder, int(memory_bytes), int(processes) + _OWN_PROCESSES, int(file_bytes), list(argv))
    except OSError as error:
        print(f"sandbox: {error}", file=sys.stderr, flush=True)
        code = STOPPED
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
