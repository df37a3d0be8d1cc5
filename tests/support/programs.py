"""Finds the real programs that the tests run, fetching the pinned ones into a user cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import rattler

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loadaware-tests"

# `make test-versions` sets the variable.
KUBERNETES = os.environ.get("LOADAWARE_TEST_KUBERNETES", "1.34.3")
KUBERNETES_MINOR = int(KUBERNETES.split(".")[1])

CONDA_FORGE_PACKAGES = {
    "etcd==3.4.16": ["etcd"],
    f"kubernetes-server=={KUBERNETES}": ["kube-apiserver", "kube-scheduler", "kube-controller-manager"],
    "kubernetes-client==1.34.3": ["kubectl"],
    "prometheus==2.34.0": ["prometheus"],
    "kubernetes-helm==4.2.0": ["helm"],
}
DEBIAN_PACKAGE_OF = {
    "promtool": "prometheus",
    "victoria-metrics": "victoria-metrics",
    "prometheus-node-exporter": "prometheus-node-exporter",
    "chromium": "chromium",
}
# These run as they are unpacked. Chromium needs many libraries, and must be installed.
SELF_CONTAINED = ("promtool", "victoria-metrics", "prometheus-node-exporter")


def program(name: str) -> str:
    """The full path of a program. Only a Debian program outside CI may skip the test."""
    if name in DEBIAN_PACKAGE_OF:
        if path := _debian_program(name):
            return path
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs {name}, from the Debian package {DEBIAN_PACKAGE_OF[name]}")
    for spec, names in CONDA_FORGE_PACKAGES.items():
        if name in names:
            return str(fetch(spec) / "bin" / name)
    raise KeyError(f"no pinned package has the program {name!r}")


def fetch(spec: str) -> Path:
    """Installs one package in a prefix of its own, once, however many processes ask."""
    prefix = CACHE / spec.replace("==", "-")
    complete = prefix / ".complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    if not complete.exists():
        with (CACHE / "fetch.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                asyncio.run(_install(spec, prefix))
                complete.touch()
    return prefix


def _debian_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=CACHE / "debian/usr/bin")


def unpack_from_apt(name: str) -> None:
    """Needs no root, and installs nothing. Newer releases of Debian and Ubuntu give promtool a package of its own."""
    for package in dict.fromkeys((name, DEBIAN_PACKAGE_OF[name])):
        if not _debian_program(name):
            with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError, subprocess.CalledProcessError):
                subprocess.run(["apt-get", "download", package], cwd=folder, check=True, capture_output=True)
                subprocess.run(["dpkg", "--extract", *Path(folder).glob("*.deb"), CACHE / "debian"], check=True)


async def _install(spec: str, prefix: Path) -> None:
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=CACHE / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)
    except Exception as error:
        raise RuntimeError(f"cannot fetch {spec} from conda-forge into {prefix}: {error}") from error


if __name__ == "__main__":
    for package in CONDA_FORGE_PACKAGES:
        print(f"{package}: {fetch(package)}")
    for wanted in SELF_CONTAINED:
        unpack_from_apt(wanted)
    for wanted, package in DEBIAN_PACKAGE_OF.items():
        print(f"{wanted}: {_debian_program(wanted) or f'not found; its tests need the Debian package {package}'}")
