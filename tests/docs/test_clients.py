"""docs/clients.md: its SDK snippets run, and its settings are those that `bench.clients` runs."""

import os
import re
import socket
from pathlib import Path

import pytest

from bench.clients.agents import AGENTS
from ibexd.config.load import BUILT_IN_UPSTREAMS
from tests.support.apis import APIS
from tests.support.credentials import example

PAGE = (Path(__file__).parents[2] / "docs/clients.md").read_text()
GATEWAY = "http://127.0.0.1:8787"
SECTIONS = dict(re.findall(r"^### (.+)\n((?s:.*?))(?=^##|\Z)", PAGE, re.MULTILINE))
SNIPPETS = {
    title: found[1]
    for title, text in SECTIONS.items()
    if (found := re.search(r"```python\n(.*?)```", text, re.DOTALL))
}
# For each snippet: the API that it speaks, and what the provider must be asked for.
ROUTES = {
    "OpenAI": ("responses", "/v1/responses"),
    "Azure OpenAI": (
        "chat",
        "/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21",
    ),
    "Anthropic": ("anthropic", "/v1/messages"),
    "Gemini": ("gemini", "/v1/models/gemini-3.5-flash-lite:streamGenerateContent?alt=sse"),
    "Ollama": ("ollama", "/api/chat"),
}
URL_VARIABLES = {
    title: found[1]
    for title in SNIPPETS
    if (found := re.search(r"set `([A-Z_]+)`", SECTIONS[title]))
}


@pytest.fixture
def check(start, upstream, monkeypatch, capsys):
    """Runs a snippet, with only the environment that the page names."""
    gateway = start(agents=dict.fromkeys([*BUILT_IN_UPSTREAMS, "azure"], ""))
    for name in list(os.environ):
        if re.search(r"^(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|OLLAMA)_|(?i:_proxy$)", name):
            monkeypatch.delenv(name)

    def connect(address, *rest, connect=socket.create_connection, **options):
        assert address == gateway.address, "the SDK fell back to its own URL"
        return connect(address, *rest, **options)

    monkeypatch.setattr(socket, "create_connection", connect)

    def check(title, snippet, **environment):
        (api, target), secret = ROUTES[title], example("github-token")
        deltas = ["Use ", secret[:9], secret[9:], " here."]
        upstream.streams(APIS[api].stream(deltas), APIS[api].content_type)
        environment[re.search(r"# reads (\w+)", snippet)[1]] = "the-users-key"
        for name, value in environment.items():
            monkeypatch.setenv(name, value.replace(GATEWAY, gateway.url))

        exec(snippet.replace(GATEWAY, gateway.url), {})

        assert capsys.readouterr().out == "Use [REDACTED:github-token] here."
        [request] = upstream.requests
        assert request.target == target
        assert "the-users-key" in str(request.headers)

    return check


@pytest.mark.parametrize("title", sorted(SNIPPETS.keys() | ROUTES.keys()))
def test_a_snippet_prints_the_redacted_reply(check, title):
    assert GATEWAY in SNIPPETS[title]
    check(title, SNIPPETS[title])


@pytest.mark.parametrize(("title", "variable"), URL_VARIABLES.items())
def test_a_variable_can_take_the_place_of_the_url(check, title, variable):
    argument = re.search(rf'(?:\w+=)?(?:{{"base_url": )?"({GATEWAY}[^"]*)"}}?', SNIPPETS[title])
    check(title, SNIPPETS[title].replace(argument[0], ""), **{variable: argument[1]})


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_a_coding_agents_settings_are_those_that_were_run(agent):
    provider = {"claude": "anthropic", "codex": "openai"}.get(agent.name.split("-")[0], agent.name)
    setup = agent.setup(f"{GATEWAY}/{provider}", "KEY")

    assert f"`{agent.package}` {agent.version}" in PAGE
    for name, value in setup.environment.items():
        assert f"{name}={value}" in PAGE
    for path, text in setup.home_files.items():
        assert f"`~/{path}`" in PAGE
        assert text in PAGE
