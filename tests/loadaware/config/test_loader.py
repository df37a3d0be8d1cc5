import codecs
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import model_validator

from loadaware.base.errors import ConfigError
from loadaware.cli.options import effective_config
from loadaware.config.loader import config_from, load_config, overridden
from loadaware.config.model import Configuration
from loadaware.config.scheduler_config import ClientTls, scheduler_config
from loadaware.daemon.listeners import plan_listeners
from loadaware.plugin import Plugin, Settings
from tests.support.daemon import run_loadaware
from tests.support.policies import enabling, register
from tests.support.process import ROOT
from tests.support.world import World

EXAMPLES = sorted((ROOT / "config").glob("*.yaml"))
RELEASED = sorted((Path(__file__).parent / "released").glob("*.yaml"))
TRIMARAN = ROOT / "config" / "trimaran.yaml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_loads_and_gives_a_scheduler_configuration(path):
    assert scheduler_config(load_config(path), "http://127.0.0.1:2020", None, ClientTls())["extenders"]


def test_a_whole_manifest_gives_the_configuration_in_its_config_map(load):
    def config_map(**data):
        return {"apiVersion": "v1", "kind": "ConfigMap", "data": data}

    ours = config_map(config=TRIMARAN.read_text(), script="\t{ not YAML")
    others = [{"kind": "ServiceAccount"}, config_map(rules="groups: []"), {"kind": "Deployment"}]
    assert load(yaml.safe_dump_all([*others, ours])) == load_config(TRIMARAN)
    assert load(yaml.safe_dump({"kind": "List", "items": [ours, *others]})) == load_config(TRIMARAN)
    for objects, count in ((others, 0), ([ours, ours], 2)):
        with pytest.raises(ConfigError, match=f"expected one configuration.* found {count}"):
            load(yaml.safe_dump_all(objects))


def test_the_main_example_shows_the_defaults():
    example, default = load_config(ROOT / "config" / "loadaware.yaml"), load_config(None)
    assert example.profiles == default.profiles
    differing = {"profiles", "metric_provider"}
    assert example.settings.model_dump(exclude=differing) == default.settings.model_dump(exclude=differing)


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "released").glob("*.yaml")), ids=lambda path: path.name
)
def test_a_file_of_a_released_format_opens_whole(path):
    def keys(data):
        nested = {(key, *rest) for key, value in data.items() if isinstance(value, dict) for rest in keys(value)}
        return nested | {(key,) for key in data}

    kept = load_config(path).settings.model_dump(by_alias=True, exclude_unset=True)
    assert keys(yaml.safe_load(path.read_text())) <= keys(kept)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pollIntervall: 5s", "pollIntervall: unknown key; did you mean pollInterval?"),
        ("metricProvider: {tls: {cafile: x}}", "metricProvider.tls.cafile: unknown key; did you mean caFile?"),
        ("profiles: [{plugins: {scor: {}}}]", "profiles[0].plugins.scor: unknown key; did you mean score?"),
        (
            "profiles: [{plugins: {score: {enabled: [{name: TargetLoadPaking}]}}}]",
            "profiles[0].plugins.score.enabled[0].name: unknown plugin TargetLoadPaking; "
            "did you mean TargetLoadPacking?",
        ),
        ("profiles: [{plugins: {filter: {disabled: [{name: Overlod}]}}}]", "did you mean Overload?"),
        (
            "profiles: [{pluginConfig: [{name: TargetLoadPacking, args: {targetUtilisation: 5}}]}]",
            "profiles[0].pluginConfig[0].args.targetUtilisation: unknown key; did you mean targetUtilization?",
        ),
        ("profiles: [{pluginConfig: [{name: TargetLoadPacking, args: {targetUtilization: 101}}]}]", "or equal to 100"),
        ("profiles: [{pluginConfig: [{name: Overload, args: {usageThresholds: {cpu: 0.8}}}]}]", "greater than 1"),
        ("profiles: [{plugins: {filter: {enabled: [{name: TargetLoadPacking}]}}}]", "does not run at filter"),
        ("profiles: [{plugins: {score: {enabled: [{name: OverloadRisk, weight: 0}]}}}]", "needs a weight of 1"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]", "2 profiles have the schedulerName a"),
        ("profiles: {schedulerName: a}", "profiles: Input should be a valid list"),
        ("pollInterval: soon", "pollInterval: 'soon' is not a positive duration"),
        ("pollInterval: 5m", "staleAfter (120s) must be longer than pollInterval (300s)"),
        ("apiVersion: loadaware.io/v9", "apiVersion"),
        ("kind: KubeSchedulerConfig", "did you mean KubeSchedulerConfiguration?"),
        ("staleAfter: 1m\nstaleAfter: 2m", "line 2: the key staleAfter appears twice"),
        ("staleAfter: 1m\n---\nevictAfter: 2m", "but found 2"),
        ("extender:\n\tshadow: true", "line 2, column 1: not valid YAML"),
        ("# pasted\nstaleAfter:\N{NO-BREAK SPACE}1m\nevictAfter: 2m", "line 2 has a no-break space"),
        ("# nothing\n", "the file is empty"),
        ("- a list", "expected a mapping"),
        ("a: &a [*a]", "an anchor contains itself"),
        ("a: 2026-13-45", "cannot be read"),
        (b"listen: caf\xe9", "not UTF-8 or UTF-16 text"),
        pytest.param("#" * 2**20 + "\n", "larger than the limit of 1 MiB", id="large"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "aliases expand",
            id="aliases",
        ),
    ],
)
def test_a_mistake_is_named_with_its_path(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "config.yaml: " in str(raised.value)


@pytest.mark.parametrize(
    "token", ["*s3cr3t", "!s3cr3t x", '"s3cr3t', "s3cr3t: x", "[s3cr3t]", '"s3cr3t\\nmore"', "!!int s3cr3t"]
)
def test_no_error_repeats_a_secret(load, token):
    with pytest.raises(ConfigError) as raised:
        load(f"metricProvider:\n  address: http://127.0.0.1:1\n  token: {token}\n")
    assert "s3cr3t" not in str(raised.value).partition("config.yaml")[2]


def test_a_plugin_whose_validator_breaks_is_a_config_error(monkeypatch):
    class Args(Settings):
        @model_validator(mode="after")
        def _check(self):
            raise KeyError("s3cr3t")

    register(monkeypatch, type("Broken", (Plugin,), {"arguments": Args, "also_at": ("score",)}))
    with pytest.raises(ConfigError, match=r"args: Broken failed to check its arguments, with KeyError$"):
        config_from(enabling("Broken"))


def test_no_dump_holds_a_secret(load):
    config = load(TRIMARAN.read_text().replace("type: Prometheus", "type: Prometheus\n            token: s3cr3t"))
    assert config.settings.metric_provider.token.get_secret_value() == "s3cr3t"
    assert "s3cr3t" not in f"{config!r} {scheduler_config(config, 'http://127.0.0.1:1', None, ClientTls())}"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "  \r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\t\n").replace("name: ", "name:\t"),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
        lambda text: f"---\n{text}---\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, save):
    assert load(save(TRIMARAN.read_text())) == load_config(TRIMARAN)


def test_lists_merge_with_the_defaults():
    def scorers(**lists):
        spec = config_from({"profiles": [{"plugins": {"score": lists}}]}).profiles[0]
        return [(name, spec.weights[name]) for name in spec.points["score"]]

    packing, risk = {"name": "TargetLoadPacking", "weight": 3}, {"name": "OverloadRisk", "weight": 2}
    assert scorers(enabled=None) == [("OverloadRisk", 1)]
    assert scorers(enabled=[packing, risk]) == [("OverloadRisk", 2), ("TargetLoadPacking", 3)]
    assert scorers(enabled=[packing, risk], disabled=[risk]) == [("TargetLoadPacking", 3), ("OverloadRisk", 2)]
    assert scorers(enabled=[packing], disabled=[{"name": "*"}]) == [("TargetLoadPacking", 3)]


def test_a_trimaran_file_gets_only_its_own_plugins_and_leaves_the_rest_to_the_scheduler(load):
    text = TRIMARAN.read_text().replace("k8s.io/v1", "k8s.io/v1beta1").replace("Fit", "LeastAllocated")
    config = load(
        text.replace(
            "- name: TargetLoadPacking\n    p",
            "- name: TargetLoadPacking\n          - {name: NodeAffinity, weight: 7}\n    p",
        )
    )

    assert [list(spec.args) for spec in config.profiles] == [["TargetLoadPacking"], ["LoadVariationRiskBalancing"]]
    assert config.profiles[0].args["TargetLoadPacking"].default_requests_multiplier == 2
    assert config.profiles[0].stock_weights["NodeAffinity"] == 7
    assert config.settings.metric_provider.address == "http://prometheus-k8s.monitoring:9090"
    assert not config.settings.metric_provider.insecure_skip_verify
    assert "profiles[0]: NodeAffinity is left to kube-scheduler" in config.notes
    assert scheduler_config(config, "http://127.0.0.1:1", None, ClientTls())["profiles"][0]["plugins"]["score"] == {
        "enabled": [{"name": "NodeAffinity", "weight": 7}],
        "disabled": [{"name": "NodeResourcesBalancedAllocation"}],
    }


def test_plugins_must_agree_on_one_source(load):
    with pytest.raises(ConfigError, match="name different metrics sources"):
        load(TRIMARAN.read_text() + "          watcherAddress: http://127.0.0.1:2020\n")


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch):
    def address(flag):
        return effective_config(TRIMARAN, flag, {}).settings.metric_provider.address

    monkeypatch.setenv("METRICS_PROVIDER_ADDRESS", "http://127.0.0.1:1")
    assert (address(None), address("http://127.0.0.1:2")) == ("http://127.0.0.1:1", "http://127.0.0.1:2")
    monkeypatch.setenv("LOADAWARE_SHADOW", "true")
    steering = ("scheduler-config", "--url", "http://127.0.0.1:1")
    assert "filterVerb" not in run_loadaware(*steering).stdout
    assert "filterVerb" in run_loadaware(*steering, "--no-shadow").stdout


def test_the_extender_is_served_only_on_loopback_or_behind_a_client_certificate():
    def extender_hosts(**fields):
        return [each.host for each in plan_listeners(Configuration(**fields)) if each.extender_routes]

    tls = {"certFile": "a", "keyFile": "b", "clientCaFile": "c"}
    assert extender_hosts() == ["127.0.0.1"]
    assert extender_hosts(listen=":2020") == []
    assert extender_hosts(listen=":2020", extender={"listen": "[::1]:2021"}) == ["::1"]
    assert extender_hosts(listen=":2020", extender={"listen": ":2021", "tls": tls}) == ["0.0.0.0"]
    with pytest.raises(ConfigError, match="must demand a client certificate"):
        extender_hosts(extender={"listen": ":2021"})


def test_check_config_exits_by_the_verdict(tmp_path):
    assert "score: TargetLoadPacking (weight 1)" in run_loadaware("check-config", TRIMARAN).stdout
    missing = run_loadaware("check-config", tmp_path / "missing.yaml", check=False)
    assert (missing.returncode, "No such file" in missing.stderr, "Traceback" in missing.stderr) == (1, True, False)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["*", "Overload"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "args", "cpu", 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


def slots(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from slots(value)


@settings(max_examples=600)
@given(st.sampled_from([path.read_text() for path in EXAMPLES]), st.integers(0, 10_000), JUNK)
def test_any_damaged_example_works_or_is_a_config_error(text, position, junk):
    document = yaml.load(text, yaml.CSafeLoader)
    choices = list(slots(document))
    holder, key = choices[position % len(choices)]
    holder[key] = junk
    try:
        world = World(document)
        scheduler_config(world.config, "http://127.0.0.1:1", None, ClientTls())
    except ConfigError:
        return
    world.add_node("a", (0.2, 0.2))
    world.place(world.add_pod("p"))
    assert not world.profile.failures


@given(st.binary(max_size=40) | st.text(":-[]{}&*!?|>'\"%@` \na1.", max_size=30).map(str.encode))
def test_any_bytes_load_or_are_a_config_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_bytes(content)
    try:
        assert load_config(path).profiles
    except ConfigError as error:
        assert str(error).startswith(f"{path}: ")


def test_a_bad_flag_is_named_by_its_key_in_the_file():
    with pytest.raises(ConfigError, match=r"^leaderElection\.leaseName: "):
        overridden(config_from({}), {"leader_election.lease_name": "Not A Name"})


def test_a_file_that_clusternet_would_take_says_how_it_was_read():
    profiles = {"profiles": [{"schedulerName": "default"}]}
    for document in (profiles, profiles | {"percentageOfClustersToScore": 50}):
        (note,) = config_from(document).notes
        assert "loadaware's default plugins" in note and "kind: SchedulerConfiguration" in note
    for certain in ({"kind": "Configuration"}, {"kind": "SchedulerConfiguration"}, {"pollInterval": "5s"}):
        assert config_from(profiles | certain).notes == []


@pytest.mark.parametrize("kind", ["Configuration", "KubeSchedulerConfiguration"])
@pytest.mark.parametrize(
    ("plugin", "args"),
    [
        ("PreemptionToleration", {"minCandidateNodesPercentage": 20, "minCandidateNodesAbsolute": 5}),
        ("NodeResourceTopologyMatch", {"preemptionMode": "Enabled"}),
    ],
)
def test_each_argument_that_has_no_effect_gets_a_note(kind, plugin, args):
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": plugin}]}},
        "pluginConfig": [{"name": plugin, "args": args}],
    }
    notes = config_from({"kind": kind, "profiles": [profile]}).notes
    assert [key for key in args if any(f"{plugin}'s {key} has no effect" in note for note in notes)] == list(args)
