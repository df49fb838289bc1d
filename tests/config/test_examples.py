import random
import re
import shutil
from pathlib import Path

import pytest

from tests.support.apis import chat_reply, chat_stream, chat_text, events_of
from tests.support.credentials import example
from tests.support.gateway import RunningGateway

TOKEN = example("github-token", random.Random(1))


@pytest.fixture
def ask(upstream, tmp_path, monkeypatch):
    """Sends a chat through one of the example agents, to an upstream that replies with `text`."""
    folder = shutil.copytree(Path(__file__).parents[2] / "config", tmp_path / "config")
    for path in folder.glob("agents/*.toml"):
        moved, count = re.subn('(?m)^url = ".*"', f'url = "{upstream.url}"', path.read_text())
        assert count == 1
        path.write_text(moved)
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", "a-provider-key")
    gateway = RunningGateway(folder, tmp_path / "state")

    def ask(agent, text, prompt="Hello"):
        upstream.script = lambda peer: (
            peer.stream(chat_stream([text]))
            if peer.request.json.get("stream")
            else peer.whole(chat_reply(text))
        )
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": prompt}]}
        response, received, is_cut = gateway.read(f"/{agent}/v1/chat/completions", body)
        if is_cut or response.is_error:
            return "cut" if is_cut else response.status_code
        return chat_text(events_of(received))

    yield ask
    gateway.stop()


def test_the_support_bot(ask):
    assert ask("support", "Tell support@corp.example of INC-123456 in Project Nightjar") == (
        "Tell support@corp.example of [REDACTED:incident] in [REDACTED:quarantine]"
    )
    assert ask("support", f"Use {TOKEN}") in ("cut", 422)


def test_the_coding_agent(ask, upstream):
    assert ask("coding", "Ask kim@shop.io", prompt=f"Use {TOKEN}") == "Ask kim@shop.io"
    assert TOKEN.encode() not in upstream.requests[0].body


def test_the_forced_agent(ask):
    assert ask("reports", "Ask kim@shop.io") == "Ask [REDACTED:email]"
    assert ask("reports", f"Use {TOKEN}") == 422


def test_the_watch_only_roll_out(ask):
    assert ask("rollout", f"Use {TOKEN}") == f"Use {TOKEN}"
