from decimal import Decimal

import pytest
from pydantic import TypeAdapter, ValidationError

from loadaware.base.kube.quantity import parse_quantity
from loadaware.base.serving import parse_address
from loadaware.base.settings import Duration
from watcher.settings import ProviderSettings, environment_overrides, resolve_provider

DURATION = TypeAdapter(Duration)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("15s", 15), ("1h30m", 5400), ("3d", 259200), ("200ms", 0.2), (" .5s ", 0.5), ("1m0s", 60), ("7", 7), (2.5, 2.5)],
)
def test_durations(given, seconds):
    assert DURATION.validate_python(given) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "given", ["", "0s", "-5s", "5x", "1h30", "s", "1 h", "inf", "9" * 5000, "9" * 30 + "w", 1e30, 0, True, float("nan")]
)
def test_bad_durations(given):
    with pytest.raises(ValidationError):
        DURATION.validate_python(given)


def test_quantities():
    assert [parse_quantity(text) for text in ("250m", "2Ki", "1e3", "137500123n")] == [
        Decimal("0.25"),
        2048,
        1000,
        Decimal("0.137500123"),
    ]
    assert {parse_quantity(text) for text in ("1e999999999", "9Ei", "1" * 100)} == {2**63}
    for text in ("", "lots", "NaN", "Infinity", "sNaN"):
        with pytest.raises(ValueError, match="not a quantity"):
            parse_quantity(text)


def test_listen_addresses():
    assert [parse_address(text, "listen") for text in ("127.0.0.1:0", "[::1]:2020", ":2020")] == [
        ("127.0.0.1", 0),
        ("::1", 2020),
        ("0.0.0.0", 2020),
    ]
    for text in ("", "2020", "host", "host:", "host:99999", "http://host:1", "host:1/path", "::1:2020"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            parse_address(text, "listen")


def test_the_type_follows_from_what_is_given():
    assert ProviderSettings().type == "KubernetesMetricsServer"
    assert ProviderSettings.model_validate({"type": "", "address": "", "token": ""}) == ProviderSettings()
    assert ProviderSettings.model_validate({"type": None, "headers": None, "tls": None}) == ProviderSettings()
    assert ProviderSettings(type="", address="http://p:9090").type == "Prometheus"
    assert ProviderSettings(address="http://p:9090/").type == "Prometheus"
    assert ProviderSettings(type="Datadog", address="datadoghq.eu").address == "https://api.datadoghq.eu"
    assert not ProviderSettings().insecure_skip_verify


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"type": "prometheus"}, "'Prometheus'"),
        ({"address": "prometheus:9090"}, "http or https URL"),
        ({"address": " / "}, "http or https URL"),
        ({"address": "http://p:port"}, "http or https URL"),
        ({"address": "http://me:s3cret@p"}, "no credentials"),
        ({"token": "s3cret\nX-Other: 1"}, "one line"),
        ({"headers": {"X-Key": "s3cret\r\nx"}}, "one line"),
        ({"token": "s3cret", "tokenFile": "/t"}, "only one"),
        ({"type": "Prometheus", "token": "s3cret", "basicAuth": {"username": "u", "password": "s3cret"}}, "only one"),
        ({"tls": {"keyFile": "/k"}}, "needs certFile"),
        ({"type": "LoadWatcher"}, "needs an address"),
        ({"signals": {"gpu": {"query": "x"}}}, "only CPU and memory"),
        ({"type": "Prometheus", "signals": {"CPU": {"query": "x"}}}, "built in"),
        ({"type": "Datadog", "clusterName": "a} by {x"}, "tag value"),
        ({"tokken": "s3cret"}, "tokken"),
    ],
)
def test_bad_settings_name_the_cause_and_not_the_secret(given, problem):
    with pytest.raises(ValidationError, match=problem) as caught:
        ProviderSettings.model_validate(given)
    assert "s3cret" not in str(caught.value)


def test_secrets_stay_out_of_dumps():
    settings = ProviderSettings(
        token="s3cret", app_key="s3cret", headers={"A": "s3cret"}, basic_auth={"username": "u", "password": "s3cret"}
    )
    assert "s3cret" not in f"{settings!r} {settings.model_dump()} {settings.model_dump_json()}"


def test_load_watchers_variables():
    environ = {
        "METRICS_PROVIDER_NAME": "Datadog",
        "METRICS_PROVIDER_ADDRESS": "",
        "METRICS_PROVIDER_TOKEN": "key\n",
        "METRICS_PROVIDER_APP_KEY": "app",
        "INSECURE_SKIP_VERIFY": "TRUE",
        "DATADOG_CLUSTER_NAME": "prod",
        "SIGNALFX_HOST_NAME_SUFFIX": ".left.over",
    }
    assert environment_overrides({}) == {}
    assert environment_overrides(environ) == {
        "type": "Datadog",
        "token": "key",
        "app_key": "app",
        "insecure_skip_verify": True,
        "cluster_name": "prod",
    }
    assert environment_overrides({"ENABLE_OPENSHIFT_AUTH": ""})["tls"]["ca_file"].name == "ca.crt"
    assert environment_overrides({"DATADOG_CLUSTER_NAME": "prod"}) == {}


def test_the_flag_beats_the_environment_which_beats_the_file():
    file = ProviderSettings(address="http://file", token_file="/token", node_label="host", headers={"A": "b"})
    environ = {"METRICS_PROVIDER_ADDRESS": "http://variable", "METRICS_PROVIDER_TOKEN": "t"}
    assert resolve_provider(file, None, {}) == file
    assert resolve_provider(file, None, environ).address == "http://variable"
    settings = resolve_provider(file, "http://flag", environ)
    assert (settings.address, settings.node_label, settings.token_file) == ("http://flag", "host", None)
    assert settings.headers == file.headers


def test_one_sources_token_is_not_sent_to_another():
    assert resolve_provider(ProviderSettings(type="SignalFx", token="t"), "http://p", {}).token is None
    environ = {"METRICS_PROVIDER_NAME": "SignalFx", "METRICS_PROVIDER_TOKEN": "t", "SIGNALFX_CLUSTER_NAME": "c"}
    assert resolve_provider(ProviderSettings(), "http://p", environ) == ProviderSettings(address="http://p")
