"""A copy of the working tree as a repository of its own, for tests of what is done in a clone."""

import shutil
import subprocess

from support.cli import ROOT

COMMIT = ("git", "-c", "user.name=test", "-c", "user.email=test", "commit", "--no-gpg-sign", "-m", "test")


def sh(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def clone_into(folder):
    for name in sh("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    for command in (("git", "init"), ("git", "add", "."), COMMIT):
        sh(*command, cwd=folder)
    return folder
