"""Credentials and TLS, which all HTTP sources share."""

import base64
import logging
import ssl

import pytest
import trustme
from aiohttp import web

from tests.watcher.helpers import all_output, faults, latest
from tests.watcher.sources import TOKEN, FakePrometheus


@pytest.fixture
async def source(serve):
    source = await serve(FakePrometheus())
    source.set("n1", 0.3)
    return source


async def test_a_token_file_is_read_again_when_it_rotates(source, watch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "watcher")
    path = tmp_path / "token"
    watcher = await watch(source, token="", tokenFile=path)
    for content, problem in (
        (None, "No such file"),
        (b"\n", "exactly one line"),
        (b"0ld-secret\nand more", "exactly one line"),
        ("0ld-secret\N{EN DASH}".encode(), "printable ASCII"),
        ("0ld-secret".encode("utf-16"), "not UTF-8"),
        (b"0ld-secret\n", "bad credentials: Bearer ***"),
    ):
        if content:
            path.write_bytes(content)
        await watcher.poll()
        assert problem in faults(watcher, "auth")[0]
        assert "0ld-secret" not in caplog.text + all_output(watcher)
    path.write_text(f"\N{ZERO WIDTH NO-BREAK SPACE}{TOKEN} \r\n", encoding="utf-8")
    await watcher.poll()
    assert latest(watcher) == {"n1": 0.3}


async def test_basic_auth_a_tenant_header_and_parameters_reach_the_prefixed_path(source, watch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    (tmp_path / "password").write_text("pä55\n", encoding="utf-8")
    source.refuse = lambda request: None
    watcher = await watch(
        source,
        address=source.url + "/",
        token="",
        basicAuth={"username": "123", "passwordFile": tmp_path / "password"},
        headers={"X-Scope-OrgID": "team-a"},
        params={"partial_response": "true"},
    )
    await watcher.poll()
    assert latest(watcher) == {"n1": 0.3}
    for request in source.requests:
        assert request.path == "/select/0/prometheus/api/v1/query"
        assert request.headers["Authorization"] == "Basic " + base64.b64encode("123:pä55".encode()).decode()
        assert (request.headers["X-Scope-OrgID"], request.query["partial_response"]) == ("team-a", "true")


async def test_a_missing_prefix_is_pointed_out(source, watch):
    watcher = await watch(source, address=source.url.removesuffix(source.prefix))
    await watcher.poll()
    assert "prefix" in faults(watcher, "source")[0]


async def test_a_short_header_value_does_not_garble_an_error(source, watch):
    async def refuse(_request, _response):
        return web.Response(status=400, text="parse error at char 12 for tenant 1")

    source.fault = refuse
    watcher = await watch(source, headers={"X-Scope-OrgID": "1"})
    await watcher.poll()
    assert "char 12 for tenant ***" in faults(watcher, "query")[0]


async def test_tls_is_verified_by_default_and_takes_a_private_ca_and_a_client_certificate(serve, watch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    client = authority.issue_cert("loadaware.test")
    client.cert_chain_pems[0].write_to_path(cert_file := tmp_path / "client.pem")
    client.private_key_pem.write_to_path(key_file := tmp_path / "client.key")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca_file)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    source = await serve(FakePrometheus(), ssl_context=context)
    source.set("n1", 0.3)

    async def problems(**settings):
        watcher = await watch(source, poll_interval=0.001, **settings)
        await watcher.poll()
        assert bool(latest(watcher)) != bool(faults(watcher))
        return " ".join(faults(watcher))

    assert "tls.caFile" in await problems()
    assert "metricProvider.tls" in await problems(tls={"caFile": tmp_path / "missing.pem"})
    assert "metricProvider.tls" in await problems(tls={"caFile": key_file})
    assert await problems(tls={"caFile": ca_file}) == ""
    assert await problems(insecureSkipVerify=True) == ""
    context.verify_mode = ssl.CERT_REQUIRED
    assert await problems(tls={"caFile": ca_file})
    assert await problems(tls={"caFile": ca_file, "certFile": cert_file, "keyFile": key_file}) == ""


async def test_a_token_given_as_a_header_is_hidden_without_its_scheme_too(source, watch):
    source.refuse = lambda request: web.Response(status=401, text="unknown token wr0ng-secret")
    watcher = await watch(source, token="", headers={"Authorization": "Token wr0ng-secret"})
    await watcher.poll()
    assert "unknown token ***" in faults(watcher, "auth")[0]
