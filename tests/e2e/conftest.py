"""Each worker has one API server and one Prometheus, emptied between tests. All else ends with its test."""

from functools import partial

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.kubelet import Kubelet
from tests.support.process import Process
from tests.support.prometheus import Exporter, Prometheus


@pytest.fixture(scope="session")
def _worker_control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("worker")) as control_plane:
        yield control_plane


@pytest.fixture(scope="session")
def _worker_prometheus(tmp_path_factory):
    with Exporter() as exporter, Prometheus(tmp_path_factory.mktemp("worker"), exporter) as prometheus:
        yield prometheus


@pytest.fixture(autouse=True)
def _end_the_tests_processes():
    """Fixtures of a wider scope are set up before this one, so their processes live on."""
    earlier = len(Process.every)
    yield
    for process in Process.every[earlier:]:
        process.kill()


@pytest.fixture
def control_plane(_worker_control_plane):
    """An empty cluster with the NodeScore CRD."""
    _worker_control_plane.reset()
    _worker_control_plane.install_crd()
    return _worker_control_plane


@pytest.fixture
def kubelet(control_plane):
    with Kubelet(control_plane) as kubelet:
        yield kubelet


@pytest.fixture
def controller_manager(control_plane):
    return control_plane.start_controller_manager()


@pytest.fixture
def prometheus(_worker_prometheus):
    """An empty Prometheus that is already scraping `exporter`."""
    _worker_prometheus.reset()
    return _worker_prometheus


@pytest.fixture
def exporter(prometheus):
    return prometheus.exporter


@pytest.fixture
def start_prometheus(tmp_path):
    """Starts a Prometheus of the test's own, with an exporter of its own, for history, rules or more targets."""
    with Exporter() as exporter:
        yield partial(Prometheus, tmp_path, exporter)


@pytest.fixture
def start_daemon(tmp_path, prometheus, control_plane):
    """Starts `loadaware serve`. See `Daemon` for the options."""

    def start(*flags, prometheus_url=prometheus.url, **options):
        return Daemon(tmp_path, control_plane, prometheus_url, *flags, **options)

    return start
