"""What passes, what is refused, and the traps of the HTTP stack."""

import gzip
import json
import select
import socket
import ssl
import threading
import zlib

import pytest
import trustme

from ibexd.core.wire.compression import zstd
from tests.support import apis
from tests.support.apis import APIS, chat_stream
from tests.support.gateway import raw_post, read_until
from tests.support.upstream import Upstream

CLEAN = chat_stream(["Hello", " there."])
EMAIL = "ann@example.com"


@pytest.fixture(autouse=True)
def no_diagnostics(caplog):
    yield
    assert [
        record.getMessage() for record in caplog.get_records("call") if record.name == "ibexd"
    ] == []


def test_unknown_headers_and_statuses_pass_and_hop_by_hop_ones_do_not(upstream, start):
    hops = {"connection": "x-hop", "x-hop": "1", "keep-alive": "timeout=5"}
    upstream.answers({}, status=299, headers={"x-down": "é", "alt-svc": "h3", **hops})
    body = b'{ "model" : "m", "n": 1.0E0 }'
    sent = {"x-up": "2", "authorization": "Bearer own", "range": "bytes=0-3", **hops}
    response = start().http.post("/v1/chat/completions?a=%2F&b", content=body, headers=sent)

    assert (response.status_code, response.headers["x-down"]) == (299, "é")
    assert response.headers["x-ibex-request-id"]
    assert not {"x-hop", "keep-alive", "alt-svc"} & response.headers.keys()
    [request] = upstream.requests
    assert (request.target, request.body) == ("/v1/chat/completions?a=%2F&b", body)
    assert (request.headers["x-up"], request.headers["authorization"]) == ("2", "Bearer own")
    assert request.headers["host"] == upstream.url.removeprefix("http://")
    assert not {"x-hop", "keep-alive", "range"} & request.headers.keys()


def test_no_cookie_is_replayed_and_the_dashboards_stays_here(upstream, start):
    upstream.answers({}, headers={"set-cookie": "session=1"})
    gateway = start()
    gateway.post(headers={"cookie": "a=1; ibexd-admin=x"})
    gateway.http.cookies.clear()
    gateway.post()
    assert [request.headers.get("cookie") for request in upstream.requests] == ["a=1", None]
    assert upstream.connections == 1


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1", "/v1/models", "/v1/models"),
        ("/v1/", "/models", "/v1/models"),
        ("/api/v1", "/v1/models", "/api/v1/models"),
        ("/api/v1", "/api/v1/models", "/api/v1/models"),
        ("/v1", "/v1beta/models", "/v1/v1beta/models"),
    ],
)
def test_a_url_pasted_with_its_version_does_not_double_it(base, path, expected, upstream, start):
    start(url=upstream.url + base).http.get(path)
    assert upstream.requests[0].target == expected


def test_an_edited_reply_has_the_right_length(upstream, start):
    body = gzip.compress(json.dumps(apis.chat_reply(EMAIL)).encode())
    upstream.answers(body, headers={"content-encoding": "gzip"})
    response = start().post(headers={"accept-encoding": "gzip, lzma;q=0.5, br"})
    assert response.json() == apis.chat_reply("[REDACTED:email]")
    assert response.headers["content-length"] == str(len(response.content))
    assert upstream.requests[0].headers["accept-encoding"] == "gzip, br"


def test_a_gzip_stream_stays_live(upstream, start):
    seen = threading.Event()

    def script(peer):
        compressor = zlib.compressobj(wbits=31)
        peer.head(headers={"content-encoding": "gzip"})
        peer.send(compressor.compress(CLEAN[0]) + compressor.flush(zlib.Z_SYNC_FLUSH))
        seen.wait(10)
        peer.send(compressor.compress(b"".join(CLEAN[1:])) + compressor.flush())
        peer.end()

    upstream.script = script
    with start().connect(raw_post()) as sock:
        assert CLEAN[1] not in read_until(sock, CLEAN[0])
        seen.set()
        assert apis.DONE in read_until(sock, b"0\r\n\r\n")


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (gzip.compress(b"{}")[:-3], "gzip"),
        (b"{}", "gzip"),
        (b"{}", "lzma"),
        (b"{", "identity"),
        (zstd.compress(b" " * (64 << 20)), "zstd"),
    ],
    ids=["cut off", "corrupt", "unknown", "invalid JSON", "bomb"],
)
def test_an_unreadable_reply_is_502(body, encoding, upstream, start):
    upstream.answers(body, headers={"content-encoding": encoding})
    response = start(server="[server]\nmax_inflated_bytes = 1").post()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreadable")


def test_an_html_error_page_keeps_its_status(upstream, start):
    upstream.answers(f"<h1>Bad gateway</h1> {EMAIL}".encode(), "text/html", status=503)
    response = start().post()
    assert (response.status_code, response.text) == (503, "<h1>Bad gateway</h1> [REDACTED:email]")


def test_a_listed_path_passes_unscanned(upstream, start):
    upstream.answers(body := b"%PDF\0" + EMAIL.encode(), "application/pdf")
    gateway = start('[guard]\nunscanned_paths = ["/v1/files/*/content"]')
    assert gateway.http.get("/v1/files/f/content").content == body
    assert "guard.unscanned_paths" in gateway.http.get("/v1/files/f").json()["error"]["message"]


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204)])
def test_a_reply_with_no_body(method, status, upstream, start):
    upstream.script = lambda peer: peer.head(status=status, length=5 if method == "HEAD" else 0)
    gateway = start()
    assert [gateway.http.request(method, "/v1/x").status_code for _ in range(2)] == [status] * 2


def test_a_reply_that_ends_by_closing_and_follows_an_interim_one(upstream, start):
    def script(peer):
        peer.socket.sendall(
            b"HTTP/1.1 103 X\r\nlink: a\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + b"".join(CLEAN)
        )
        peer.die()

    upstream.script = script
    assert start().read()[1:] == (b"".join(CLEAN), False)


SHAPES = {
    "chat": lambda error: error["error"]["message"] and error["error"]["type"],
    "anthropic": lambda error: error["type"] == "error" and error["error"]["message"],
    "gemini": lambda error: error["error"]["code"] >= 400 and error["error"]["status"],
    "ollama": lambda error: error["error"].startswith("ibexd: "),
}


@pytest.mark.parametrize("api", SHAPES)
@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (b'{"model": ', "", 400),
        (b"[]", "", 400),
        (b"", "", 400),
        (b'{"a":"\xff"}', "", 400),
        (b"[" * 600 + b"]" * 600, "", 400),
        (b"{}", "gzip", 400),
        (b" " * 5000, "", 413),
        (gzip.compress(b" " * 5000), "gzip", 413),
    ],
    ids=["cut", "array", "empty", "not UTF-8", "deep", "corrupt", "large", "bomb"],
)
def test_a_bad_request_is_refused_in_the_apis_shape(api, body, encoding, status, upstream, start):
    gateway = start(server="[server]\nmax_request_bytes = 4000")
    response = gateway.http.post(
        APIS[api].path, content=body, headers={"content-encoding": encoding}
    )
    assert response.status_code == status
    assert SHAPES[api](response.json())
    assert not upstream.requests


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_of_a_large_body_still_gets_its_413(chunked, start):
    gateway, body = start(server="[server]\nmax_request_bytes = 1000"), b" " * (20 << 20)
    response = gateway.http.post("/v1/x", content=iter([body]) if chunked else body)
    assert response.status_code == 413
    assert gateway.post().status_code == 200


def test_a_compressed_request_goes_up_as_it_came(upstream, start):
    body = zstd.compress(b'{"model":"m"}')
    start().http.post("/v1/responses", content=body, headers={"content-encoding": "zstd"})
    assert (upstream.requests[0].body, upstream.requests[0].headers["content-encoding"]) == (
        body,
        "zstd",
    )


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(9), b"505"),
        (b"\x16\x03\x01 nonsense\r\n\r\n", b"400"),
        (
            b"GET / HTTP/1.1\r\nhost: [::1]\r\nconnection: upgrade\r\nupgrade: WebSocket\r\n\r\n",
            b"426",
        ),
        (b"GET http://localhost/ HTTP/1.1\r\nhost: localhost\r\n\r\n", b"400"),
        (b"GET /v1/%2e%2E/admin HTTP/1.1\r\nhost: localhost\r\n\r\n", b"400"),
        (b"GET /v1/..%2fadmin HTTP/1.1\r\nhost: localhost\r\n\r\n", b"400"),
    ],
    ids=["HTTP/2", "TLS", "WebSocket", "absolute", "dots", "slash"],
)
def test_what_is_not_plain_http_is_refused_and_harms_nothing(
    request_bytes, status, upstream, start
):
    gateway = start()
    with gateway.connect(request_bytes) as sock:
        answer = read_until(sock, b"}}")
    assert answer.startswith(b"HTTP/1.1 " + status)
    assert b'"message": "ibexd: ' in answer
    assert not upstream.requests
    assert gateway.post().status_code == 200


def test_an_offer_of_cleartext_http2_is_declined(upstream, start):
    offer = b"connection: upgrade, http2-settings\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n"
    with start().connect(
        b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\n" + offer + b"\r\n"
    ) as sock:
        assert read_until(sock, b"{}").startswith(b"HTTP/1.1 200")
    assert "upgrade" not in upstream.requests[0].headers


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("{url}/base/v2/x?a=1", "/bot/v2/x?a=1"),
        ("other", "/bot/v1/other"),
        ("/outside", None),
        ("//elsewhere.invalid/base/x", None),
        ("http://127.0.0.1:1/base/x", None),
    ],
)
def test_a_redirect_leads_back_through_the_guard_or_is_refused(location, expected, upstream, start):
    upstream.answers(b"", status=307, headers={"location": location.format(url=upstream.url)})
    response = start(agents={"bot": ""}, url=f"{upstream.url}/base").post("/bot/v1/x")
    assert (response.status_code, response.headers.get("location")) == (
        307 if expected else 502,
        expected,
    )


@pytest.fixture
def private_ca(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Upstream(context)
    server.streams(CLEAN * 300)
    yield server, f'ca_file = "{tmp_path / "ca.pem"}"\n'
    server.stop()


def test_tls_to_the_upstream_is_verified(private_ca, start):
    server, trust = private_ca
    response = start(url=server.url).post()
    assert response.status_code == 502
    assert "TLS" in response.json()["error"]["message"]
    wrong_name = server.url.replace("127.0.0.1", "localhost")
    assert start(url=wrong_name, upstream_keys=trust).post().status_code == 502
    assert not server.requests

    gateway, before = start(url=server.url, upstream_keys=trust), server.connections
    for _ in range(2):
        body = {"model": "m", "prompt": "x" * 3_000_000}
        assert gateway.read(body=body)[1] == b"".join(CLEAN * 300)
    assert server.connections == before + 1


def test_an_outbound_proxy_tunnels_tls(private_ca, upstream, start):
    server, trust = private_ca

    def tunnel(peer):
        with socket.create_connection(server.server_address) as onward:
            peer.socket.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {peer.socket: onward, onward: peer.socket}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    upstream.script = tunnel
    proxy = f'proxy = "{upstream.url.replace("//", "//user:pw@")}"'
    assert start(url=server.url, upstream_keys=trust + proxy).read()[1] == b"".join(CLEAN * 300)
    [connect] = upstream.requests
    assert (connect.method, connect.target) == ("CONNECT", server.url.removeprefix("https://"))
    assert "proxy-authorization" in connect.headers
    assert "proxy-authorization" not in server.requests[0].headers


def test_an_outbound_proxy_is_asked_for_a_plain_url(upstream, start):
    start(url="http://127.0.0.1:1", upstream_keys=f'proxy = "{upstream.url}"').http.get(
        "/v1/models"
    )
    assert upstream.requests[0].target == "http://127.0.0.1:1/v1/models"
