"""The three tasks and their channels, on a mock clock."""

import httpx
import pytest
import trio
import trio.testing

from ibexd.errors import UpstreamFailed
from ibexd.proxy.channel import RuneChannel
from ibexd.proxy.client import Client
from ibexd.proxy.relay import Relay
from ibexd.proxy.silence import Silence
from tests.support.apis import DONE, chunk
from tests.support.guarding import Guarding, only


class Scripted(httpx.AsyncByteStream):
    """Gives bytes, and sleeps at numbers."""

    def __init__(self, *script):
        self.script = list(script)
        self.closed_at = None

    def __aiter__(self):
        return self

    async def __anext__(self):
        while self.script:
            step = self.script.pop(0)
            await trio.sleep(0 if isinstance(step, bytes) else step)
            if isinstance(step, bytes):
                return step
        raise StopAsyncIteration

    async def aclose(self):
        self.closed_at = trio.current_time()


class SlowSink:
    """The real client wrapper, over a connection whose every write takes `seconds`."""

    has_begun = True

    def __init__(self, seconds):
        self.received = b""

        async def send(message):
            await trio.sleep(seconds)
            self.received += message.get("body", b"")

        self.client = Client({"method": "POST", "headers": []}, None, send, "id")
        self.write = self.client.write


def say(text):
    return chunk({"content": text})


async def relay(upstream, sink, max_runes=1000, silence=600):
    core = Guarding(only(ticket=r"SECRET\d{4}"))
    await Relay(core.source, core.guard, max_runes).run(upstream, Silence(silence), sink)
    return core.guard.tally


async def test_a_channel_admits_one_large_item_and_then_waits_for_credit():
    channel = RuneChannel(10)
    await channel.send("large", 25)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(channel.send, "next", 1)
        assert await channel.receive_all() == ["large"]
        channel.give_back(15)
        await trio.testing.wait_all_tasks_blocked()
        assert len(nursery.child_tasks) == 1
        channel.give_back(1)
    assert await channel.receive_all() == ["next"]


async def test_a_slow_client_makes_the_reader_wait(autojump_clock):
    events = [say("x" * 400)] * 100
    upstream, sink = Scripted(*events, DONE), SlowSink(1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay, upstream, sink)
        await trio.sleep(0.5)
        assert len(upstream.script) > 90
    assert sink.received == b"".join(events) + DONE


async def test_waiting_for_the_client_is_not_the_upstreams_silence(autojump_clock):
    sink = SlowSink(50)
    await relay(Scripted(*[say("x" * 2000)] * 10, DONE), sink, silence=10)
    assert sink.received.endswith(DONE)


async def test_a_model_may_think_for_minutes_but_not_for_ever(autojump_clock):
    upstream, sink = Scripted(590, say("a"), 590, say("SEC"), 700, DONE), SlowSink(0)
    with pytest.raises(UpstreamFailed, match="600 s"):
        await relay(upstream, sink)
    assert sink.received == say("a")


async def test_a_failure_closes_the_upstream_before_a_slow_write_ends(autojump_clock):
    upstream, sink = Scripted(say("a"), 1, b"data: {\n\n", 99), SlowSink(30)
    with pytest.raises(UpstreamFailed):
        await relay(upstream, sink)
    assert (upstream.closed_at, sink.received) == (1, say("a"))


@pytest.mark.parametrize(("write_seconds", "slow_writes"), [(0.049, 0), (0.051, 1)])
async def test_holding_is_not_backpressure(write_seconds, slow_writes, autojump_clock):
    sink = SlowSink(write_seconds)
    tally = await relay(Scripted(say("SEC"), 3, say("OND") + DONE), sink)
    assert tally.first_text_held_seconds == 3
    assert sink.client.slow_writes == slow_writes
