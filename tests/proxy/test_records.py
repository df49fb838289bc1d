"""What the log, the metrics and the reviewers get from real traffic."""

import json
import random
import threading

import pytest

from ibexd.log.writer import SegmentWriter
from tests.support import apis
from tests.support.apis import APIS
from tests.support.credentials import example
from tests.support.strategies import random_cut
from tests.support.upstream import Upstream, eventually

KEY = example("github-token")


@pytest.mark.parametrize("name", ["responses", "anthropic", "gemini", "ollama"])
def test_a_request_is_recorded_with_the_text_that_the_client_saw(name, upstream, start):
    api = APIS[name]
    upstream.streams(api.stream(["Use ", KEY[:9], KEY[9:], "."]), api.content_type)
    gateway = start(agents={"bot": '[models]\nm = "real"'})
    entry = gateway.logged(gateway.read(f"/bot{api.path}?key=private")[0])
    record = entry.request
    assert (record.agent, record.path, record.api) == ("bot", api.path, name)
    assert (record.status, record.outcome, record.stream) == (200, "ok", True)
    assert (record.model, record.upstream_model) == ("m", "real")
    assert (record.input_tokens, record.output_tokens) == (3, 5)
    assert [(f.rule, f.action, f.count) for f in record.findings] == [("github-token", "redact", 1)]
    assert [text.text for text in entry.texts] == ["Use [REDACTED:github-token]."]
    assert f'stream_duration_seconds_count{{provider="{name}",status="ok"}} 1' in gateway.metrics()


@pytest.mark.parametrize(
    ("bodies", "sides"),
    [("none", []), ("response", ["response"]), ("all", ["request", "response"])],
)
def test_bodies_says_which_text_is_kept(bodies, sides, upstream, start):
    upstream.answers(apis.chat_reply("Hi"))
    gateway = start(server=f'[log]\nbodies = "{bodies}"')
    response = gateway.post(body={"messages": [{"role": "user", "content": "Hello"}]})
    assert sorted(text.side for text in gateway.logged(response).texts) == sides


def test_the_cap_comes_after_redaction(upstream, start):
    upstream.answers(apis.chat_reply(f"é {KEY}"))
    gateway = start('[guard]\naction = "flag"', server="[log]\nmax_text_bytes = 9")
    entry = gateway.logged(gateway.post())
    assert ([text.text for text in entry.texts], entry.request.text_capped) == (["é [REDAC"], True)


def test_no_match_is_written_anywhere(upstream, start, tmp_path, caplog):
    rng = random.Random(0)
    values = [example(rule, rng) for rule in ("github-token", "email", "card", "jwt")] + [
        "Nightjar"
    ]
    common = '[guard]\nquarantine = ["nightjar"]\n'
    agents = {action: f'{common}action = "{action}"' for action in ("redact", "block", "flag")}
    agents |= {
        "mask": f"{common}mask_requests = true",
        "forced": f"force_nonstream = true\n{common}",
    }
    gateway = start(agents=agents, server='[log]\nbodies = "all"')

    for name in [*agents, "unknown"]:
        for value in values:
            text = f"It is {value} here"
            deltas = random_cut(text, rng, 4)
            request = {
                "model": value,
                "stream": True,
                "messages": [{"role": "user", "content": text}],
            }
            for chunks in (
                apis.chat_stream(deltas),
                apis.chat_stream(deltas)[:-3],
                apis.chat_tool_stream(random_cut(json.dumps({value: text}), rng, 4), value),
                [apis.chunk({value: text}), apis.data({"error": {"message": text}})],
                [b"data: " + text.encode() + b"\n\n"],
            ):
                upstream.streams(chunks)
                gateway.read(f"/{name}/{value}/chat/completions?q={value}", request)
    written = gateway.metrics().encode() + caplog.text.encode()
    gateway.stop()
    for path in filter(lambda path: path.is_file(), (tmp_path / "state").rglob("*")):
        written += path.read_bytes()

    assert written.count(b"It is [") > 100
    assert [value for value in values if value.lower().encode() in written.lower()] == []


@pytest.fixture
def stuck_disk(monkeypatch):
    freed, append = threading.Event(), SegmentWriter.append
    monkeypatch.setattr(SegmentWriter, "append", lambda *args: (freed.wait(20), append(*args))[1])
    yield freed
    freed.set()


def test_a_stuck_disk_delays_no_reply(upstream, start, stuck_disk):
    gateway = start()
    responses = [gateway.post() for _ in range(50)]
    assert {response.status_code for response in responses} == {200}
    stuck_disk.set()
    assert gateway.logged(responses[-1]).request.outcome == "ok"


def test_a_required_log_refuses_requests_while_the_disk_is_full(upstream, start, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    gateway = start(server="[log]\nrequired = true")
    with monkeypatch.context() as patch:
        patch.setattr(SegmentWriter, "append", full)
        eventually(lambda: gateway.post().status_code == 503)
        assert "No space" in gateway.http.get(f"{gateway.admin_url}/readyz").text
    eventually(lambda: gateway.post().status_code == 200)


@pytest.mark.parametrize("answer", ["verdict", "nonsense", "silence"])
def test_a_reviewer_gets_the_redacted_reply_and_changes_nothing(answer, upstream, start):
    judge, freed = Upstream(), threading.Event()
    verdict = json.dumps({"flag": True, "score": 0.9, "reason": f"It leaked {KEY}"})
    if answer == "silence":
        judge.script = lambda peer: freed.wait(20)
    else:
        judge.answers(apis.chat_reply(verdict if answer == "verdict" else "Lovely weather."))
    review = f'[[review]]\nname = "tone"\nurl = "{judge.url}/v1"\nmodel = "j"\nrubric = "Be kind."'
    upstream.streams(apis.chat_stream([KEY]))
    gateway = start(review)

    first, expected, _ = gateway.read()
    eventually(lambda: judge.requests)
    assert [gateway.read()[1] for _ in range(5)] == [expected] * 5
    assert b"[REDACTED:github-token]" in judge.requests[0].body
    if answer != "silence":
        [logged] = eventually(lambda: gateway.logged(first).verdicts, 20)
        assert logged.result == ("flag" if answer == "verdict" else "error")
        assert KEY not in logged.reason
    freed.set()
    judge.stop()
