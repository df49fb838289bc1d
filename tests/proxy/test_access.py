"""Agents, their keys, and the provider's key."""

import hashlib
import json

import pytest

from tests.support import apis
from tests.support.apis import APIS
from tests.support.sdks import SDKS

OWN, OTHERS, PROVIDERS = "own-" + "k" * 20, "other-" + "k" * 20, "up-" + "q7" * 12
FROM_ENV = 'api_key_env = "PROVIDER_KEY"'


def keyed(key):
    return f'keys_sha256 = ["{hashlib.sha256(key.encode()).hexdigest()}"]'


@pytest.fixture(autouse=True)
def provider_key(monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", PROVIDERS)


@pytest.mark.parametrize(
    "offer",
    [
        {"headers": {"authorization": f"bearer {OWN}"}},
        {"headers": {"x-api-key": OWN}},
        {"headers": {"api-key": OWN, "authorization": "Bearer stray"}},
        {"headers": {"x-goog-api-key": OWN}},
        {"params": {"key": OWN, "a": "1"}},
    ],
)
def test_a_key_is_taken_anywhere_and_only_the_providers_goes_up(offer, upstream, start):
    assert start(keyed(OWN), upstream_keys=FROM_ENV).post(**offer).status_code == 200
    [request] = upstream.requests
    assert request.headers["authorization"] == f"Bearer {PROVIDERS}"
    assert OWN not in repr(request)


@pytest.mark.parametrize(
    ("api", "header"),
    [
        ("chat", "authorization"),
        ("anthropic", "x-api-key"),
        ("gemini", "x-goog-api-key"),
        ("ollama", "authorization"),
    ],
)
def test_the_providers_key_goes_the_way_that_its_api_expects(api, header, upstream, start):
    sdk = SDKS[api]
    upstream.streams(sdk.api.stream(["Hi"]), sdk.api.content_type)
    assert "".join(sdk.deltas(start(keyed(OWN), upstream_keys=FROM_ENV).url, key=OWN)) == "Hi"
    headers = upstream.requests[0].headers
    assert [name for name, value in headers.items() if PROVIDERS in value] == [header]


def test_without_a_providers_key_the_clients_own_passes_beside_the_agents(upstream, start):
    start(keyed(OWN)).post(headers={"x-api-key": OWN, "authorization": "Bearer mine"})
    assert upstream.requests[0].headers["authorization"] == "Bearer mine"
    assert "x-api-key" not in upstream.requests[0].headers


@pytest.mark.parametrize(
    ("path", "key", "status"),
    [("/a", None, 401), ("/a", OTHERS, 401), ("/c", OWN, 404), ("/b/%2e%2e/a", OTHERS, 400)],
)
def test_a_client_cannot_reach_another_agent(path, key, status, upstream, start):
    gateway = start(agents={"a": keyed(OWN), "b": keyed(OTHERS)})
    response = gateway.post(f"{path}/v1/messages", headers={"x-api-key": key} if key else {})
    assert (response.status_code, response.json()["type"]) == (status, "error")
    assert not upstream.requests
    assert gateway.logged(response).request.outcome == "refused"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.invalid:8787"}, 403),
        ({"origin": "https://page.invalid"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "localhost:8787", "origin": "http://[::1]:3000"}, 200),
        ({"host": "Gateway.internal"}, 200),
    ],
)
def test_an_open_agent_refuses_web_pages(headers, status, start):
    gateway = start(server='[server]\nallowed_hosts = ["gateway.internal"]')
    assert gateway.post(headers=headers).status_code == status


def test_the_providers_key_never_comes_back(upstream, start):
    upstream.answers(
        {"error": {"message": f"bad {PROVIDERS}"}}, status=401, headers={"x-k": PROVIDERS}
    )
    response = start('[guard]\npacks = []\naction = "flag"', upstream_keys=FROM_ENV).post()
    assert response.json()["error"]["message"] == "bad [REDACTED:provider-key]"
    assert response.headers["x-k"] == "[REDACTED:provider-key]"


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_model_name_is_mapped_up_and_shown_down_and_nothing_else_changes(api, upstream, start):
    chunks = api.stream(["m"])
    upstream.streams(chunks, api.content_type, headers={"openai-model": "m"})
    body = b'{"stream" :true, "model":  "house", "input": "house", "t": 1.0}'
    path = api.path.replace("/m:", "/house:")
    response = start('[models]\nhouse = "m"').http.post(path, content=body)

    [request] = upstream.requests
    assert (request.target, request.body) == (api.path, body.replace(b'"house"', b'"m"', 1))
    expected = b"".join(chunks)
    for field in (b"model", b"modelVersion"):
        expected = expected.replace(b'"%s": "m"' % field, b'"%s": "house"' % field)
    assert (response.content, response.headers["openai-model"]) == (expected, "house")


def test_fallback_models_are_mapped_both_ways(upstream, start):
    block = {"type": "fallback", "from": {"model": "big-2026-01"}, "to": {"model": "small"}}
    use = {"type": "tool_use", "name": "f", "input": {"model": "big"}}
    upstream.answers(apis.anthropic_reply("", [block, use]))
    request = {"model": "house", "fallbacks": [{"model": "spare"}]}
    reply = start('[models]\nhouse = "big"\nspare = "small"').post("/v1/messages", request).json()
    assert json.loads(upstream.requests[0].body) == {
        "model": "big",
        "fallbacks": [{"model": "small"}],
    }
    shown = block | {"from": {"model": "house"}, "to": {"model": "spare"}}
    assert (reply["model"], reply["content"]) == ("house", [shown, use])
