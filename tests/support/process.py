"""A child process with a log file, and loopback ports to give it."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import urllib3

from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
# The signal comes when the starting *thread* ends, so start processes from the main thread.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"] if sys.platform == "linux" else []
PORTS_PER_BLOCK = 100


def _unclaimed_ports():
    """Ports below the kernel's ephemeral range, in blocks that this process locks until it exits."""
    for first in range(20000, 32000, PORTS_PER_BLOCK):
        with suppress(BlockingIOError, PermissionError):
            lock = os.open(Path(tempfile.gettempdir(), f".loadaware-test-ports-{first}"), os.O_CREAT, 0o644)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield from range(first, first + PORTS_PER_BLOCK)


_ports = _unclaimed_ports()


def free_port():
    """A loopback port that no other test process will be given."""
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free loopback port is left")


def answers(url, **tls):
    """Whether a GET of `url` gives 200."""
    with urllib3.PoolManager(retries=False, timeout=5, **tls) as http, suppress(urllib3.exceptions.HTTPError):
        return http.request("GET", url).status == 200
    return False


class Process:
    """Starts at once and, given `ready`, waits for it. A restart keeps the arguments, so also the ports and data."""

    every: ClassVar[list["Process"]] = []

    def __init__(self, name, command, directory, *, ready=None, env=None, cwd=ROOT):
        self.name = name
        self.command = [str(part) for part in command]
        descriptor, log = tempfile.mkstemp(prefix=f"{name}-", suffix=".log", dir=directory)
        os.close(descriptor)
        self.log_path = Path(log)
        self._ready = ready
        self._env = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | (env or {})
        self._cwd = cwd
        Process.every.append(self)
        self.start()

    def start(self):
        self.started_at = time.time()
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                DIE_WITH_PARENT + self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                cwd=self._cwd,
            )
        if self._ready:
            try:
                self.wait_until(self._ready, f"{self.name} to be ready")
            except BaseException:
                self.kill()
                raise

    def wait_until(self, condition, what, timeout=120):
        """Like `wait_for`, but gives up as soon as the process exits."""

        def met():
            if not self.running:
                raise RuntimeError(f"{self.name} exited with {self.popen.returncode}:\n{self.tail()}")
            return condition()

        return wait_for(met, timeout, what)

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def tail(self, lines=30):
        return "\n".join(line[:400] for line in self.log().splitlines()[-lines:])

    def signal(self, number):
        self.popen.send_signal(number)

    def stop(self, timeout=60):
        """Sends SIGTERM and returns the exit status."""
        self.signal(signal.SIGTERM)
        self.thaw()
        return self.popen.wait(timeout)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def restart(self):
        self.kill()
        self.start()

    def revive(self):
        """Undoes whatever a test did: `freeze`, `stop` or `kill`."""
        self.thaw()
        if not self.running:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
