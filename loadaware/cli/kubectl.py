"""`kubectl loadaware`: the same commands, pointed at a cluster through the kubeconfig.

kubectl does the talking, so every way of logging in works, and the user's own rights decide. A forwarded port arrives
on the daemon's loopback address, so it needs no token and passes meshes and network policies.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Final, NamedTuple

import msgspec

from loadaware.base.errors import ConfigError
from loadaware.base.findings import listing
from loadaware.core.cluster import wire

_ASK_THE_DAEMON: Final = ("top", "explain", "plan", "evict", "observed", "capacity", "open")
_CALL_THE_API_SERVER: Final = ("back-out", "doctor", "evict", "serve", "watch")
_LABEL: Final = "app.kubernetes.io/name=loadaware"
_CONTAINER: Final = "loadaware"
_USUAL_NAMESPACE: Final = "loadaware"
_PORT: Final = 2020


class _Pods(msgspec.Struct):
    items: list[wire.PodObject]


class _Replica(NamedTuple):
    namespace: str
    name: str


def run(run_command: Callable[[list[str]], None]) -> None:
    parser = argparse.ArgumentParser(prog="kubectl loadaware", add_help=False, allow_abbrev=False)
    parser.add_argument("--context")
    parser.add_argument("--kubeconfig")
    given, words = parser.parse_known_args()
    kubectl = _Kubectl([f"--{flag}={value}" for flag, value in vars(given).items() if value])
    # To the commands that look for the daemon, this is where to look. Others, such as back-out, have it as their own.
    parser.add_argument("--namespace", "-n")
    given, plain_words = parser.parse_known_args()
    command = plain_words[0] if plain_words and "--help" not in words else None
    has_url = os.environ.get("LOADAWARE_URL") or any(word.partition("=")[0] == "--url" for word in words)

    with ExitStack() as stack:
        if command == "doctor" and not has_url:
            sys.exit(kubectl.run_inside(kubectl.find(given.namespace), plain_words))
        elif command in _ASK_THE_DAEMON and "--clear-taints" not in words:
            words = plain_words
            if not has_url:
                os.environ["LOADAWARE_URL"] = stack.enter_context(kubectl.forward(kubectl.find(given.namespace)))
        elif command in _CALL_THE_API_SERVER and kubectl.flags:
            os.environ["LOADAWARE_KUBECONFIG"] = stack.enter_context(kubectl.chosen_context())
        run_command(words)


class _Kubectl:
    def __init__(self, flags: list[str]) -> None:
        self.flags = flags

    def find(self, namespace: str | None) -> _Replica:
        """Where the user says, else in any namespace. Without the right to list them all, in the likely ones."""
        places = (
            [f"--namespace={namespace}"] if namespace else ["-A", f"--namespace={_USUAL_NAMESPACE}", "--namespace="]
        )
        refusal = ""
        for place in places:
            listed = self._call("get", "pods", place, f"--selector={_LABEL}", "--output=json")
            if listed.returncode:
                refusal = refusal or _last_line(listed.stderr)
            elif pods := list(filter(_runs_daemon, msgspec.json.decode(listed.stdout, type=_Pods).items)):
                return _one_of(pods)
            elif not refusal:
                raise ConfigError(f"no running pod in {namespace or 'any namespace'} has the label {_LABEL}")
        raise ConfigError(f"cannot look for the daemon: {refusal}" + ". Try --namespace" * (not namespace))

    @contextmanager
    def forward(self, replica: _Replica) -> Iterator[str]:
        """Gives the URL of the replica's port, on this machine."""
        command = self._command("port-forward", f"--namespace={replica.namespace}", f"pod/{replica.name}", f":{_PORT}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                said, lines = "", iter(process.stdout or ())
                for said in lines:
                    if address := re.search(r"(127\.0\.0\.1|\[::1]):\d+(?= ->)", said):
                        # kubectl prints a line for each connection, and would stall on a full pipe.
                        threading.Thread(target=deque, args=(lines, 0), daemon=True).start()
                        yield f"http://{address[0]}"
                        return
                raise ConfigError(f"cannot reach {'/'.join(replica)}: {_last_line(said)}")
            finally:
                process.terminate()

    def run_inside(self, replica: _Replica, words: list[str]) -> int:
        """There `doctor` has the daemon's own settings, credentials and view of the network."""
        target = (f"--namespace={replica.namespace}", replica.name, f"--container={_CONTAINER}")
        return subprocess.call(self._command("exec", *target, "--", "loadaware", *words))

    @contextmanager
    def chosen_context(self) -> Iterator[str]:
        """Gives a kubeconfig file that has that context alone. Only the user can read it."""
        shown = self._call("config", "view", "--minify", "--flatten", "--raw")
        if shown.returncode:
            raise ConfigError(_last_line(shown.stderr))
        with tempfile.NamedTemporaryFile("w") as file:
            print(shown.stdout, file=file, flush=True)
            yield file.name

    def _command(self, *words: str) -> list[str]:
        return ["kubectl", *self.flags, *words]

    def _call(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._command(*words), capture_output=True, text=True, check=False)


def _runs_daemon(pod: wire.PodObject) -> bool:
    """The chart's Jobs have the same label."""
    running = pod.status is not None and pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
    return running and any(owner.kind == "ReplicaSet" for owner in pod.metadata.owner_references or ())


def _is_ready(pod: wire.PodObject) -> bool:
    conditions = pod.status.conditions if pod.status else None
    return any(condition.type == "Ready" and condition.status == "True" for condition in conditions or ())


def _one_of(pods: list[wire.PodObject]) -> _Replica:
    """Any replica will do, since it passes on what only the leader knows. But any tenant can copy a label."""
    pods = [pod for pod in pods if pod.metadata.namespace == _USUAL_NAMESPACE] or pods
    if len(namespaces := sorted({pod.metadata.namespace for pod in pods})) > 1:
        raise ConfigError(f"there are daemons in {listing(namespaces)}; choose one with --namespace")
    best = max(pods, key=_is_ready).metadata
    return _Replica(best.namespace, best.name)


def _last_line(text: str) -> str:
    """Of kubectl's errors. For a refusal it names the user, the verb, the resource and the namespace."""
    return (text.strip().splitlines() or ["kubectl gave no reason"])[-1].removeprefix("error: ")
