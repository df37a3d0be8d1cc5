"""Builds the product's image and a guest's disk that holds it. Needs root on Debian, and pulls no image."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.node.guest import qemu
from tests.support.process import ROOT
from tests.support.programs import CACHE, program

FOLDER = CACHE / "node"
KERNEL = FOLDER / "vmlinuz"
PRODUCT, SCHEDULER, BUSYBOX = "localhost/loadaware", "localhost/kube-scheduler", "localhost/busybox"
TAG, SCHEDULER_TAG = "test", "v1.34.3"
BASE = "localhost/python"
TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
GUEST_PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static", "prometheus-node-exporter")
CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}:{TAG}"
cni.bin_dir = "/usr/lib/cni"
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}: {result.stdout[-3000:]}{result.stderr[-3000:]}"
    return result.stdout.strip()


def buildah(*arguments):
    store = ("--root", FOLDER / "images", "--runroot", FOLDER / "images-run", "--storage-driver", "vfs")
    return run("buildah", *store, *arguments)


def cached(path, make):
    """Makes a file or folder under another name first, so that an interrupted build leaves nothing half done."""
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            make(Path(folder, "new"))
            Path(folder, "new").rename(path)
    return path


def debian(root, *packages):
    run("debootstrap", "--variant=minbase", f"--include={','.join(packages)}", "bookworm", root)
    for clutter in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/man", "usr/share/locale"):
        shutil.rmtree(root / clutter)


def python_base(root):
    """Stands in for python:3.11-slim: `python` and `pip` in /usr/local, and no bytecode."""
    debian(root, "python3-venv", "ca-certificates")
    run("chroot", root, "python3", "-m", "venv", "/usr/local")
    for folder in list(root.rglob("__pycache__")):
        shutil.rmtree(folder)


def guest_root(root):
    debian(root, "iptables", "iproute2", "kmod", "libseccomp2")
    kernel = re.search(r"Depends: (\S+)", run("apt-cache", "depends", "linux-image-cloud-amd64"))[1]
    with tempfile.TemporaryDirectory() as folder:
        run("apt-get", "download", kernel, *GUEST_PACKAGES, cwd=folder)
        for package in Path(folder).glob("*.deb"):
            # /lib and /bin are links, which `dpkg --extract` would replace with folders.
            run("sh", "-c", 'dpkg --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"', package, root)
    (image,) = root.glob("boot/vmlinuz-*")
    run("depmod", "--basedir", root, image.name.removeprefix("vmlinuz-"))
    shutil.move(image, KERNEL)
    for name in ("kubelet", "kube-proxy"):
        shutil.copy(Path(program("kube-scheduler")).with_name(name), root / "usr/local/bin")
    (root / "etc/containerd/config.toml").write_text(CONTAINERD)
    (root / "etc/resolv.conf").write_text("")


def image_of(name, files, *settings):
    container = buildah("from", "scratch")
    for source, target in files:
        buildah("copy", container, source, target)
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin", *settings, container)
    buildah("commit", "--rm", container, name)


def build_product(dockerfile=ROOT / "deploy/Dockerfile", context=ROOT, name=f"{PRODUCT}:{TAG}"):
    if BASE not in buildah("images"):
        image_of(BASE, [(cached(FOLDER / "python", python_base), "/")], "--env", f"PIP_CERT={TRUSTED}")
    options = ("--isolation=chroot", "--pull-never", f"--build-arg=BASE={BASE}", f"--volume={TRUSTED}:{TRUSTED}:ro")
    buildah("build", *options, "--file", dockerfile, "--tag", name, context)


def guest_disk():
    """With every image imported, which takes minutes under emulation. It is kept until the product changes."""
    inputs = ("loadaware", "watcher", "requirements", "deploy/Dockerfile", "tests/node/init.sh", "tests/node/build.py")
    files = run("git", "ls-files", *inputs, cwd=ROOT).split()
    digest = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in files))
    disk = FOLDER / f"guest-{digest.hexdigest()[:12]}.img"
    for outdated in {*FOLDER.glob("guest-*.img")} - {disk}:
        outdated.unlink()
    return cached(disk, _make_disk)


def _make_disk(disk):
    root = cached(FOLDER / "root", guest_root)
    shutil.copy(ROOT / "tests/node/init.sh", root / "init")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "4G")
    build_product()
    # It also stands in for the pause image, and so has that one's user.
    like_pause = ("--user", "65535:65535", "--entrypoint", '["busybox", "sleep", "86400"]')
    image_of(f"{BUSYBOX}:{TAG}", [(root / "bin/busybox", "/bin/")], *like_pause)
    libraries = [(root / "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "/lib64/")]
    image_of(f"{SCHEDULER}:{SCHEDULER_TAG}", [(program("kube-scheduler"), "/bin/"), *libraries])
    archives = []
    for name in (f"{PRODUCT}:{TAG}", f"{BUSYBOX}:{TAG}", f"{SCHEDULER}:{SCHEDULER_TAG}"):
        archives.append(disk.with_name(f"{len(archives)}.tar"))
        buildah("push", name, f"docker-archive:{archives[-1]}:{name}")
    console = run(*qemu(KERNEL, f"file={disk},format=raw", archives), "-nic", "none", stdin=subprocess.DEVNULL)
    assert "the images are imported" in console, console[-3000:]


if __name__ == "__main__":
    print(guest_disk())
