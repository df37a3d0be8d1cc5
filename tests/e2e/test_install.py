"""Installs outside the checkout, in each way that the docs offer, and runs what was installed."""

import re
import shutil
import subprocess
import sys

import pytest
import uv

from tests.support.daemon import Server
from tests.support.objects import node
from tests.support.process import ROOT
from tests.support.waiting import wait_for

LOCK = ROOT / "requirements" / "runtime.lock"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def install(requirement, folder):
    run(uv.find_uv_bin(), "venv", "--python", sys.executable, folder / "venv")
    run(uv.find_uv_bin(), "pip", "install", "--python", folder / "venv", "--constraints", LOCK, requirement)
    return folder / "venv" / "bin"


def from_a_wheel(folder):
    """Of the files that the Dockerfile copies for it. `make test-node` builds the image itself."""
    stage = re.split(r"^FROM .*$", (ROOT / "deploy" / "Dockerfile").read_text(), flags=re.MULTILINE)[1]
    source = folder / "source"
    source.mkdir()
    for *origins, target in map(str.split, re.findall(r"^COPY (.*)$", stage, flags=re.MULTILINE)):
        for origin in origins:
            (shutil.copytree if (ROOT / origin).is_dir() else shutil.copy)(ROOT / origin, source / target)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=source)
    shutil.rmtree(source)
    return install(next(folder.glob("*.whl")), folder)


def from_a_git_url(folder):
    repository = folder / "loadaware.git"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email="]
    run("git", "init", "--bare", repository)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--message=The work tree", cwd=ROOT)
    return install(f"git+{repository.as_uri()}", folder)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("installed", [from_a_wheel, from_a_git_url])
def test_demo_and_serve_work_once_installed(installed, tmp_path, control_plane, prometheus, exporter):
    programs = installed(tmp_path)
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": ""}}

    with Server([programs / "loadaware", "demo"], tmp_path, **outside) as demo:
        demo.wait_until_fresh(1)
        page = demo.get("/")
        assert (page.status_code, page.headers["Content-Type"].split(";")[0]) == (200, "text/html")

    control_plane.create(node("n1"))
    exporter.set("n1", cpu=0.25, mem=0.75)
    sources = ["--kubeconfig", control_plane.kubeconfig, "--prometheus", prometheus.url, "--poll-interval", "0.5s"]
    daemon = Server([programs / "loadaware", "serve", *sources], tmp_path, **outside)

    def scores():
        return (control_plane.get("NodeScore", "default") or {}).get("status", {}).get("resourceNodeScore")

    # 25% and 75% of capacity are 27% and 84% of allocatable.
    assert wait_for(scores) == {"n1": 45}
    assert daemon.stop() == 0
    run(programs / "load-watcher", "--help", cwd=tmp_path)
