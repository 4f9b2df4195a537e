"""A small file system of the benchmark's own, which it can fill."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def small_disk(folder: Path) -> Iterator[Path]:
    """A plain folder if nothing can be mounted, which takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=400m,mode=755", "chaos", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield folder
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder: Path, seconds: float) -> None:
    assert folder.is_mount()
    ends = time.monotonic() + seconds
    with (filler := folder / "filler").open("wb", buffering=0) as file:
        while time.monotonic() < ends:  # Whatever is freed meanwhile is taken too.
            if free := (found := os.statvfs(folder)).f_bavail * found.f_frsize:
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), filler.stat().st_size, free)
            time.sleep(0.02)
    filler.unlink()
