"""Clients that leave or stall, and upstreams that fail."""

import gc
import re
import socket
import threading

import pytest

from ibexd.proxy.exchange import Exchange
from tests.support import apis
from tests.support.apis import chat_stream, chunk
from tests.support.gateway import raw_post, read_until
from tests.support.upstream import eventually

HELLO = chunk({"content": "Hello. "})


@pytest.mark.parametrize("upgrade", ["", "connection: upgrade\r\nupgrade: h2c\r\n"])
@pytest.mark.parametrize("moment", ["before headers", "before the first token", "mid-stream"])
def test_a_client_that_leaves_closes_the_upstream(moment, upgrade, upstream, start):
    def script(peer):
        if moment != "before headers":
            peer.head()
        if moment == "mid-stream":
            peer.send(HELLO)
        return peer.wait_until_closed()

    upstream.script, gateway = script, start()
    with gateway.connect(raw_post(extra=upgrade)) as sock:
        eventually(lambda: upstream.requests)
        if moment != "before headers":
            read_until(sock, HELLO if moment == "mid-stream" else b"\r\n\r\n")
    assert upstream.results.get()
    assert gateway.last_record().outcome == "client_left"


def test_leaving_after_the_terminal_event_is_no_fault(upstream, start):
    def script(peer):
        peer.head()
        peer.send(*chat_stream(["Hi"]))
        peer.wait_until_closed()

    upstream.script, gateway = script, start()
    with gateway.connect(raw_post()) as sock:
        read_until(sock, apis.DONE)
    assert gateway.last_record().outcome == "ok"


def test_a_stalled_client_slows_only_its_own_upstream_and_is_dropped(upstream, start):
    def flood(peer):
        peer.head()
        sent, event = 0, chunk({"content": "word. " * 1000})
        try:
            while sent < 1 << 28:
                peer.send(event)
                sent += len(event)
        except OSError:
            return sent

    upstream.script, gateway = flood, start(server="[server]\nstalled_client_seconds = 1")
    with gateway.connect(raw_post()):
        eventually(lambda: upstream.requests)
        upstream.answers({})
        assert gateway.post().status_code == 200
        results = [upstream.results.get(timeout=20) for _ in range(2)]
    assert max(filter(None, results)) < 32 << 20  # what the kernel's buffers hold, and little more
    eventually(lambda: "backpressure_events_total 1.0" in gateway.metrics())


def test_an_unreachable_upstream_is_502(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        response = start(url=f"http://127.0.0.1:{unused.getsockname()[1]}").post()
    assert response.status_code == 502
    assert "Connection refused" in response.json()["error"]["message"]


@pytest.mark.parametrize("answer", [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\n"])
def test_an_upstream_that_does_not_answer_in_http_is_502_and_not_retried(answer, upstream, start):
    upstream.script = lambda peer: (peer.socket.sendall(answer), peer.die())
    assert start().post().status_code == 502
    assert len(upstream.requests) == 1


def test_a_silent_upstream_is_504_before_headers_and_a_cut_after(upstream, start):
    gateway = start(server="[server]\nupstream_silence_seconds = 0.2")
    upstream.script = lambda peer: peer.wait_until_closed()
    assert gateway.post().status_code == 504
    upstream.script = lambda peer: (peer.head(), peer.send(HELLO), peer.wait_until_closed())[-1]
    assert gateway.read()[1:] == (HELLO, True)
    assert [upstream.results.get(), upstream.results.get()] == [True, True]


def test_a_connection_that_the_upstream_closed_is_not_reused(upstream, start):
    upstream.script = lambda peer: (peer.whole({}), peer.die())
    gateway = start()
    for _ in range(3):
        assert gateway.post().status_code == 200
        upstream.results.get()


@pytest.mark.parametrize(
    ("settings", "event", "outcome"),
    [
        ({}, b"data: {oops\n\n", "error"),
        ({"server": "[server]\nmax_event_bytes = 999"}, chunk({"content": "x" * 999}), "error"),
        (
            {"agent": '[guard]\nmax_buffer_runes = 99\n[[guard.rules]]\nname="r"\npattern="<.*>"'},
            chunk({"content": "<" + "x" * 99}),
            "overflow",
        ),
    ],
    ids=["unparsable", "oversize", "overflow"],
)
def test_failing_closed_sends_the_settled_cuts_and_closes_the_upstream(
    settings, event, outcome, upstream, start
):
    def script(peer):
        peer.head()
        peer.send(HELLO + event)
        return peer.wait_until_closed()

    upstream.script, gateway = script, start(**settings)
    response, received, was_cut = gateway.read()
    assert (response.status_code, received, was_cut) == (200, HELLO, True)
    assert upstream.results.get()
    assert gateway.logged(response).request.outcome == outcome


def test_an_event_larger_than_the_budget_passes_if_it_settles(upstream, start):
    upstream.streams(chunks := chat_stream(["word. " * 500] * 5))
    assert start("[guard]\nmax_buffer_runes = 100").read()[1:] == (b"".join(chunks), False)


def test_on_http_1_0_a_cut_is_a_reset_and_a_whole_reply_is_not(upstream, start):
    gateway = start()
    upstream.streams(chat_stream(["Hi"]))
    with gateway.connect(raw_post(version="1.0")) as sock:
        assert read_until(sock).endswith(apis.DONE)
    upstream.streams([HELLO])
    with gateway.connect(raw_post(version="1.0")) as sock, pytest.raises(ConnectionResetError):
        read_until(sock)


def test_a_client_that_dribbles_is_dropped(start):
    gateway = start(server="[server]\nrequest_headers_seconds = 0.2\nrequest_body_seconds = 0.2")
    with gateway.connect(b"POST / HTTP/1.1\r\n") as sock:
        assert read_until(sock) == b""
    with gateway.connect(raw_post()[:-3]) as sock:
        assert read_until(sock).startswith(b"HTTP/1.1 408")


def test_the_header_deadline_does_not_run_during_a_reply(upstream, start):
    def script(peer):
        peer.wait_until_closed(0.4)
        peer.whole({})

    upstream.script = script
    gateway = start(server="[server]\nrequest_headers_seconds = 0.1\nkeep_alive_seconds = 0.1")
    assert gateway.post().status_code == 200


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"agent": "max_concurrent_requests = 1"}, 429),
        ({"server": "[server]\nmax_open_requests = 1"}, 503),
    ],
)
def test_past_a_limit_requests_are_refused_and_streams_go_on(settings, status, upstream, start):
    refused = threading.Event()
    upstream.script = lambda peer: (refused.wait(10), peer.stream(chat_stream(["Hi"])))
    gateway = start(**settings)
    with gateway.connect(raw_post()) as sock:
        eventually(lambda: upstream.requests)
        response = gateway.post()
        refused.set()
        assert (response.status_code, response.headers["retry-after"]) == (status, "1")
        assert apis.DONE in read_until(sock, b"0\r\n\r\n")
    eventually(lambda: gateway.post().status_code == 200)


def test_a_failed_request_is_freed_without_a_collection(upstream, start):
    upstream.script, gateway = lambda peer: peer.die(), start()
    gc.collect()
    gc.disable()
    try:
        assert gateway.post().status_code == 502
        eventually(lambda: not any(type(each) is Exchange for each in gc.get_objects()))
    finally:
        gc.enable()


@pytest.mark.parametrize("more", [b"\r\n", raw_post()], ids=["a line break", "a request"])
def test_a_client_that_sent_more_and_leaves_closes_the_upstream(more, upstream, start):
    upstream.script = lambda peer: peer.wait_until_closed(3)
    with start().connect(raw_post() + more):
        eventually(lambda: upstream.requests)
    assert upstream.results.get()


@pytest.mark.parametrize("between", [b"", b"\r\n"])
def test_pipelined_requests_are_answered_in_order(between, upstream, start):
    upstream.script = lambda peer: peer.whole({"path": peer.request.target})
    body = b"x" * 700_000  # together, more than is read ahead
    last = raw_post(path="/last", extra="connection: close\r\n")
    requests = [*(raw_post(body, f"/{number}") for number in range(3)), last]
    with start().connect(between.join(requests)) as sock:
        assert re.findall(rb'"/(\w+)"', read_until(sock)) == [b"0", b"1", b"2", b"last"]


@pytest.mark.parametrize("in_a_call", [False, True])
def test_a_very_long_piece_passes_a_small_budget(in_a_call, upstream, start):
    text = "word. " * 30_000
    chunks = apis.chat_tool_stream(['{"a":"' + text, '"}']) if in_a_call else chat_stream([text])
    arrived = threading.Event()

    def script(peer):
        peer.head()
        peer.send(*chunks[:-3], chunks[-3] * (not in_a_call))
        arrived.wait(5)
        peer.send(chunks[-3] * in_a_call, *chunks[-2:])
        peer.end()

    upstream.script, gateway = script, start("[guard]\nmax_buffer_runes = 100")
    with gateway.connect(raw_post()) as sock:
        received = read_until(sock, b'word. "')
        arrived.set()
        assert apis.DONE in received + read_until(sock, apis.DONE)
    upstream.answers(reply := apis.chat_reply(text * 10))
    assert gateway.post().json() == reply
