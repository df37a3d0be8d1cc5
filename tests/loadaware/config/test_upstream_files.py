"""What a user of scheduler-plugins or kosmos brings loads, or is refused with advice."""

import pytest
import yaml

from loadaware.base.errors import ConfigError
from loadaware.config.loader import config_from, load_config
from loadaware.config.scheduler_config import ClientTls, scheduler_config
from tests.support.upstream_files import FILES, at, lists, scheduler_file


@pytest.mark.parametrize("plugin", FILES)
def test_each_plugin_is_enabled_by_its_upstream_file(plugin):
    [spec] = config_from(FILES[plugin]).profiles
    assert (spec.scheduler_name, plugin in spec.args) == (FILES[plugin]["profiles"][0]["schedulerName"], True)


def test_what_has_no_effect_is_noted():
    assert "Coscheduling no longer has the argument kubeMaster" in str(config_from(FILES["Coscheduling"]).notes)
    idle = scheduler_file("v1", "a", {"queueSort": lists(["QOSSort"], ["*"])}, {"TargetLoadPacking": {}})
    assert config_from(idle).notes == [
        "profiles[0]: QOSSort is ignored at queueSort: an extender cannot order the queue",
        "profiles[0]: TargetLoadPacking has arguments but is not enabled",
    ]


@pytest.mark.parametrize("plugin", ["CapacityScheduling", "LeafNodeVolumeBinding"])
def test_an_upstream_plugin_that_we_lack_is_not_taken_for_a_misspelling(plugin):
    with pytest.raises(ConfigError, match=f"plugins.filter: neither loadaware nor kube-scheduler has {plugin}. Remove"):
        config_from(scheduler_file("v1", "a", at(plugin, "filter")))


def test_the_lease_is_one_that_kube_scheduler_can_take():
    def lease(plugin):
        return scheduler_config(config_from(FILES[plugin]), "http://127.0.0.1:1", None, ClientTls())["leaderElection"]

    assert lease("Peaks")["resourceName"] == "peaks"
    assert lease("TargetLoadPacking")["resourceLock"] == "leases"


def test_a_file_may_be_inside_its_config_map(tmp_path):
    def load(data):
        (tmp_path / "map.yaml").write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "data": data}))
        return load_config(tmp_path / "map.yaml")

    assert load({"scheduler.yaml": yaml.safe_dump(FILES["Peaks"])}) == config_from(FILES["Peaks"])
    for data in (None, {"a": "x: 1", "b": "x: 1"}, {"a": 1}):
        with pytest.raises(ConfigError, match="expected one configuration"):
            load(data)
    with pytest.raises(ConfigError, match=r"data\.a: line 1, column 1: not valid YAML"):
        load({"a": "\tx"})


@pytest.mark.parametrize("kind", ["Configuration", "SchedulerConfiguration"])
def test_foresight_can_be_turned_off_in_any_format_that_takes_our_keys(kind):
    assert config_from({"kind": kind}).profiles[0].stock_weights
    assert not config_from({"kind": kind, "extender": {"foresee": False}}).profiles[0].stock_weights
