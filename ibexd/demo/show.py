"""The demo's client, and what it prints."""

import json
import random
import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import click
import httpx
import trio

from ibexd.demo import model
from ibexd.demo.stage import Stage, running

_COLUMN = 24
_SECONDS_BETWEEN_SAMPLES = 0.5
_TRAFFIC = {
    "support": ("greeting", "order", "order", "contact", "refund"),
    "coder": ("code", "code", "code", "token", "tool"),
}
_NEXT_STEPS = """
To guard a real SDK, start the daemon and change only the base URL:

  ibexd
  export OPENAI_BASE_URL=http://127.0.0.1:8787/openai/v1
  export ANTHROPIC_BASE_URL=http://127.0.0.1:8787/anthropic
  export GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:8787/gemini
  export OLLAMA_HOST=http://127.0.0.1:8787/ollama
"""


async def show(*, stay: bool) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_stop_on_signal, nursery.cancel_scope)
        async with running() as stage, httpx.AsyncClient(trust_env=False, timeout=30) as client:
            await _side_by_side(client, stage)
            click.echo(_NEXT_STEPS)
            if stay:
                click.echo(f"Sample traffic is flowing. The dashboard:\n\n  {stage.dashboard}\n")
                click.echo(f"Or try: ibexd logs tail -f --state-dir {stage.state_dir}")
                click.echo("Ctrl-C stops the demo and removes its files.")
                await _send_samples(client, stage)
            click.echo(
                "'ibexd demo --stay' keeps sample traffic flowing and links to the dashboard."
            )
        nursery.cancel_scope.cancel()


async def _stop_on_signal(demo: trio.CancelScope) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
    demo.cancel()


async def _side_by_side(client: httpx.AsyncClient, stage: Stage) -> None:
    seed = random.randrange(1 << 32)
    sent, got = model.deltas(model.SHOWPIECE, seed), list[str]()
    click.echo("A scripted model streams through ibexd. Each line is one event.\n")
    click.secho(f"  {'The model sent':{_COLUMN}}The client got", bold=True)

    def print_row(delta: str) -> None:
        original = sent[len(got)]
        got.append(delta)
        row = f"  {json.dumps(original):{_COLUMN}}{json.dumps(delta)}"
        click.secho(row, fg="yellow" if delta != original else None)

    await _ask(client, f"{stage.url}/support", model.SHOWPIECE, seed, print_row)
    click.echo(f"\n  Sent: {''.join(sent)}\n  Got:  {''.join(got)}")


async def _send_samples(client: httpx.AsyncClient, stage: Stage) -> None:
    async def send(agent: str, seed: int) -> None:
        # A secret in a tool call blocks the reply, which cuts the connection.
        with suppress(httpx.TransportError):
            name = random.choice(_TRAFFIC[agent])
            await _ask(client, f"{stage.url}/{agent}", name, seed, lambda _: None)

    async with trio.open_nursery() as nursery:
        for seed in count():
            nursery.start_soon(send, random.choice(list(_TRAFFIC)), seed)
            await trio.sleep(_SECONDS_BETWEEN_SAMPLES)


async def _ask(
    client: httpx.AsyncClient, base: str, name: str, seed: int, on_delta: Callable[[str], None]
) -> None:
    request = {"model": "demo", "stream": True, "seed": seed, "messages": [{"content": name}]}
    async with client.stream("POST", f"{base}/v1/chat/completions", json=request) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                delta = json.loads(line.removeprefix("data: "))["choices"][0]["delta"]
                if "content" in delta:
                    on_delta(delta["content"])
