"""The demo's client, and what it prints."""

import json
import math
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
_SAMPLES_A_SECOND = 2  # on average
_SWELL_SECONDS = 600  # from one peak of traffic to the next
_IMPATIENT_SHARE = 0.03  # of clients, which leave in the middle of a reply
_IMPATIENT_SECONDS = 0.4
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
    # A closed terminal sends SIGHUP, which the daemon would take for a reload and outlive.
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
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
        patience = _IMPATIENT_SECONDS if random.random() < _IMPATIENT_SHARE else math.inf
        # A secret in a tool call blocks the reply, which cuts the connection.
        with suppress(httpx.TransportError), trio.move_on_after(patience):
            name = random.choice(_TRAFFIC[agent])
            await _ask(client, f"{stage.url}/{agent}", name, seed, lambda _: None)

    async with trio.open_nursery() as nursery:
        for seed in count():
            nursery.start_soon(send, random.choice(list(_TRAFFIC)), seed)
            swell = 1 + math.sin(math.tau * trio.current_time() / _SWELL_SECONDS) / 2
            await trio.sleep(random.expovariate(_SAMPLES_A_SECOND * swell))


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
