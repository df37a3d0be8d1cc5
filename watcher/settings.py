"""The settings of a metrics source."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from loadaware.base.kube import SERVICE_ACCOUNT
from loadaware.base.settings import Duration, Section, Settings, is_base_url
from watcher.snapshot import CPU, MEMORY


def _header_secret(secret: SecretStr) -> SecretStr:
    """Trim a value that is sent in a header. HTTP libraries quote the values they refuse, so refuse those here."""
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be one line of printable ASCII")
    return SecretStr(text)


HeaderSecret = Annotated[SecretStr, AfterValidator(_header_secret)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
SignalName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,62}$")]
LabelName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_./-]*$")]
Query = Annotated[str, Field(pattern=r"\S")]
ProviderType = Literal["Prometheus", "SignalFx", "KubernetesMetricsServer", "Datadog", "LoadWatcher"]


class BasicAuth(Settings):
    username: str = Field(pattern=r"^[^:]+$")
    password: SecretStr | None = None
    password_file: Path | None = None

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        if (self.password is None) == (self.password_file is None):
            raise ValueError("set exactly one of password and passwordFile")
        return self


class TlsSettings(Settings):
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("keyFile needs certFile")
        return self


class Queries(Settings):
    """Replacements for the built-in queries, in the source's own language."""

    cpu: Query | None = Field(None, description="Your own query, with one series for each node")
    memory: Query | None = Field(None, description="The same for memory")
    unit: Literal["ratio", "percent"] | None = Field(None, description="`ratio` or `percent`, SignalFx's default")
    cpu_smoothing: Duration | None = Field(None, description="What `cpu` averages over, if its text does not show it")
    sample_time: Query | None = Field(None, description="Prometheus: gives each node's newest sample time")


class SignalSettings(Settings):
    """One more per-node query. Its values keep the query's own unit."""

    query: Query
    overload_threshold: float | None = Field(None, description="Overload rejects a node whose newest value is higher")
    type: Literal["Bandwidth", "Storage", "Energy"] | None = Field(None, description="Its name in `/watcher`")


def _pressure(resource: str, threshold: float) -> dict[str, Any]:
    """The share of time in which some task waited. A series younger than the range goes by its last two samples."""
    waited = f"node_pressure_{resource}_waiting_seconds_total"
    query = f"(rate({waited}[2m]) and {waited} offset 2m) or irate({waited}[2m])"
    return {"query": query, "overloadThreshold": threshold}


# Signals that Prometheus needs no query for.
_READY_MADE: Final = {"cpuPressure": _pressure(CPU, 0.6), "memoryPressure": _pressure(MEMORY, 0.1)}


def _completed(name: str, given: object) -> object:
    fields = {} if given is None else given
    if name in _READY_MADE and isinstance(fields, Mapping) and "query" not in fields:
        return {**_READY_MADE[name], **fields}
    return given


class ProviderSettings(Section):
    """Where node metrics come from. A superset of Trimaran's `metricProvider`."""

    # Go programs and Helm templates write an unset field as an empty string.
    empty: ClassVar[tuple[object, ...]] = (None, "")

    type: ProviderType = Field("KubernetesMetricsServer", description="`Prometheus` if there is an `address`")
    address: str | None = Field(None, description="Base URL. Else `http://prometheus-k8s:9090`, or the vendor's")
    token: HeaderSecret | None = Field(None, description="Bearer token, SignalFx token or Datadog API key")
    token_file: Path | None = Field(None, description="A file that holds it")
    app_key: HeaderSecret | None = Field(None, description="Datadog application key")
    app_key_file: Path | None = Field(None, description="A file that holds it")
    basic_auth: BasicAuth | None = Field(None, description="`username`, and `password` or `passwordFile`")
    headers: dict[HeaderName, HeaderSecret] = Field({}, description="Added to every request, and kept secret")
    params: dict[str, str] = Field({}, description="URL parameters for every request")
    tls: TlsSettings = Field(TlsSettings(), description="`caFile`, and a client's `certFile` and `keyFile`")
    insecure_skip_verify: bool = Field(False, description="Accept any server certificate")
    timeout: Duration = Field(10, description="For one request")
    max_reply_bytes: int = Field(64 * 2**20, gt=0, description="A larger reply is refused")
    queries: Queries = Queries()
    signals: dict[SignalName, SignalSettings] = Field({}, max_length=32, description="Up to 32 extra signals")
    node_label: LabelName | None = Field(None, description="The label, dimension or tag that names the node")
    host_suffix: str = Field("", pattern=r"^[A-Za-z0-9._-]*$", description="What the source appends to node names")
    cluster_name: str | None = Field(None, description="Selects one cluster in a source that holds several")
    cluster_label: LabelName | None = Field(None, description="The label that holds `clusterName`")
    rate_range: Duration | None = Field(None, description="The range of the raw CPU rate; by default four scrapes")

    @property
    def signal_types(self) -> dict[str, str]:
        return {name: signal.type for name, signal in self.signals.items() if signal.type}

    @model_validator(mode="before")
    @classmethod
    def _fill_in_type(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        if isinstance(address := data.get("address"), str) and address:
            data["type"] = data.get("type") or "Prometheus"
            address = address.strip().rstrip("/") or address
            if data["type"] == "Datadog" and "://" not in address:
                address = f"https://api.{address.removeprefix('api.')}"
            data["address"] = address
        if (data.get("type") or "Prometheus") == "Prometheus" and isinstance(signals := data.get("signals"), Mapping):
            data["signals"] = {name: _completed(name, given) for name, given in signals.items()}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_address()
        self._check_credentials()
        if reserved := [name for name in self.signals if name.lower() in (CPU, MEMORY, "mem")]:
            raise ValueError(f"signals: {reserved[0]} is built in; change its query under queries")
        if self.type in ("KubernetesMetricsServer", "LoadWatcher") and (self.queries.cpu or self.queries.memory):
            raise ValueError(f"{self.type} has no query language, so queries cannot be set")
        if self.type == "KubernetesMetricsServer" and self.signals:
            raise ValueError("KubernetesMetricsServer has only CPU and memory, so signals cannot be set")
        if self.cluster_label and not self.cluster_name:
            raise ValueError("clusterLabel needs clusterName")
        if self.type == "Datadog" and re.search(r"[^\w./:-]", self.cluster_name or ""):
            raise ValueError("clusterName must be a Datadog tag value: letters, digits and _ . / : -")
        return self

    def _check_address(self) -> None:
        if self.type == "KubernetesMetricsServer":
            return
        if self.address is None:
            if self.type == "LoadWatcher":
                raise ValueError("LoadWatcher needs an address")
            return
        if "@" in self.address or "?" in self.address or "#" in self.address:
            raise ValueError("address must hold no credentials, query or fragment; use basicAuth, token or params")
        if not is_base_url(self.address):
            raise ValueError("address must be an http or https URL, such as http://prometheus.monitoring:9090")

    def _check_credentials(self) -> None:
        if self.token and self.token_file:
            raise ValueError("set only one of token and tokenFile")
        if self.app_key and self.app_key_file:
            raise ValueError("set only one of appKey and appKeyFile")
        if self.basic_auth and (self.token or self.token_file) and self.type in ("Prometheus", "LoadWatcher"):
            raise ValueError("basicAuth and a token both need the Authorization header; set only one")


_VARIABLES: Final = {
    "METRICS_PROVIDER_NAME": "type",
    "METRICS_PROVIDER_ADDRESS": "address",
    "METRICS_PROVIDER_TOKEN": "token",
    "METRICS_PROVIDER_APP_KEY": "app_key",
}


def environment_overrides(environ: Mapping[str, str]) -> dict[str, Any]:
    """The `ProviderSettings` fields, by their Python names, that load-watcher's environment variables set."""
    found: dict[str, Any] = {field: environ.get(variable, "") for variable, field in _VARIABLES.items()}
    # Variables left over from another vendor must not filter the queries.
    if (vendor := found["type"].strip().upper()) in ("SIGNALFX", "DATADOG"):
        found["cluster_name"] = environ.get(f"{vendor}_CLUSTER_NAME", "")
        found["host_suffix"] = environ.get(f"{vendor}_HOST_NAME_SUFFIX", "")
    found = {field: text.strip() for field, text in found.items() if text.strip()}
    if skip := environ.get("INSECURE_SKIP_VERIFY", "").strip():
        found["insecure_skip_verify"] = skip.lower() == "true"
    if "ENABLE_OPENSHIFT_AUTH" in environ:
        found["tls"] = {"ca_file": SERVICE_ACCOUNT / "ca.crt"}
    return found


def resolve_provider(
    settings: ProviderSettings, prometheus: str | None, environ: Mapping[str, str]
) -> ProviderSettings:
    """The flag over load-watcher's environment variables over `settings`. Raises ValidationError."""
    overrides = environment_overrides(environ)
    # One source's credentials and queries must not be sent to another.
    if prometheus:
        if overrides.get("type", "Prometheus") != "Prometheus":
            overrides = {}
        overrides |= {"type": "Prometheus", "address": prometheus}
    if "type" in settings.model_fields_set and overrides.get("type", settings.type) != settings.type:
        settings = ProviderSettings()
    fields = settings.model_dump(exclude_unset=True)
    for secret in ("token", "app_key"):
        if secret in overrides:
            fields.pop(f"{secret}_file", None)
    merged = {**fields, **overrides}
    if "tls" in overrides:
        merged["tls"] = {**fields.get("tls", {}), **overrides["tls"]}
    return ProviderSettings.model_validate(merged)
