"""The CPU that a pod burns while it starts, and what its manifest says about that."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from loadaware.base.kube.quantity import parse_quantity
from loadaware.base.settings import parse_duration
from loadaware.core.cluster import wire

CPU_ANNOTATION: Final = "loadaware.io/startup-cpu"
DURATION_ANNOTATION: Final = "loadaware.io/startup-duration"

# In seconds and millicores. They bound what a tenant's annotation can do to a node's load.
LONGEST_STARTUP: Final = 600
_LARGEST_DECLARED: Final = 16_000.0
# A judgement, as are the guesses below: about what a JVM service takes to start and warm up.
_USUAL_SECONDS: Final = 120
# A start-up seldom keeps more than two cores busy, whatever its limit.
_LARGEST_GUESS: Final = 2000.0
_GUESS_WITHOUT_LIMIT: Final = 1000.0
# A shorter delay is a habit, and no sign of a slow start.
_SLOW_START: Final = 10
# Probes are generous: few pods need all the time that they are given.
_LONGEST_GUESS: Final = 300
# A mesh gives every pod the same probes, which say nothing of its app.
_MESH_PROXIES: Final = ("istio-proxy", "linkerd-proxy")


class Startup(NamedTuple):
    """Millicores in all, from the moment that the pod's containers run."""

    cpu: float
    seconds: float
    source: Literal["history", "annotation", "guess"]


def probe_allowance(spec: wire.PodSpec) -> int:
    longest = 0
    for container in spec.containers or ():
        if container.name in _MESH_PROXIES:
            continue
        if probe := container.startup_probe:
            longest = max(longest, probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold)
        for probe in (container.readiness_probe, container.liveness_probe):
            if probe:
                longest = max(longest, probe.initial_delay_seconds)
    return min(longest, LONGEST_STARTUP)


def declared_startup(annotations: Mapping[str, str]) -> Startup | None:
    """None unless the annotations are there and can be read."""
    if CPU_ANNOTATION not in annotations:
        return None
    try:
        # Parsed quantities are cached by their text, and none is this long.
        cpu = float(parse_quantity(annotations[CPU_ANNOTATION][:65])) * 1000
        duration = annotations.get(DURATION_ANNOTATION)
        seconds = parse_duration(duration) if duration else _USUAL_SECONDS
    except ValueError:
        return None
    return Startup(min(cpu, _LARGEST_DECLARED), min(seconds, LONGEST_STARTUP), "annotation") if cpu >= 0 else None


def guessed_startup(cpu_limit: float, allowance: int, settled: float) -> Startup | None:
    """For a pod whose like we have never seen start. A `cpu_limit` of 0 is none, and `settled` is its usual use."""
    cpu = min(cpu_limit or _GUESS_WITHOUT_LIMIT * (allowance >= _SLOW_START), _LARGEST_GUESS)
    # A pod that cannot burst far is spread well enough by its usual use.
    if cpu <= 2 * settled:
        return None
    return Startup(cpu, min(max(allowance, _USUAL_SECONDS), _LONGEST_GUESS), "guess")
