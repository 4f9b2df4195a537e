"""The demo plan, from outside the checkout, with replan installed as a user would install it."""

import shutil
import sys
import sysconfig
import venv
import zipfile

import pytest

from support.cli import states
from support.clone import clone_into, sh

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "folder", "git"])
def test_an_installed_replan_runs_the_demo(cli, tmp_path, source):
    clone = clone_into(tmp_path / "clone")
    target = f"git+file://{clone}" if source == "git" else clone
    if source == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path / "dist", clone)
        (target,) = (tmp_path / "dist").glob("*.whl")
        names = zipfile.ZipFile(target).namelist()
        assert {name.partition("/")[0].partition("-")[0] for name in names} == {"replan"}
        assert "replan/py.typed" in names
    # The dependencies are borrowed from this environment. Its editable replan is not: that needs a .pth hook.
    venv.create(tmp_path / "venv")
    sh(sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--no-deps", target)
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(clone / "examples/release", cli.dir, dirs_exist_ok=True)
    shutil.rmtree(clone)

    status = cli.json("run", "plan.yaml", program=[tmp_path / "venv/bin/replan"])
    assert set(states(status).values()) == {"verified"}
    assert (status["spent"]["repairs"], status["spent"]["replans"]) == (1, 1)
    assert {id for id, node in status["nodes"].items() if node["attempts"] > 1} == {"version", "test"}
    assert (cli.dir / "dist/wordfreq-1.4.0.pyz").exists()
    assert str(site) in sh(
        tmp_path / "venv/bin/python", "-c", "import replan.planner as p; print(p.__file__)", cwd=cli.dir
    )
