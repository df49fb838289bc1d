"""Forced non-streaming: the reply is checked and rewritten whole before any of it is sent."""

import trio

from ibexd.core.reply.document import Revision
from ibexd.core.reply.source import Source
from ibexd.core.reply.transcript import Transcript
from ibexd.core.text.edits import apply
from ibexd.core.text.masked import Survey
from ibexd.errors import Overflow, UpstreamFailed
from ibexd.proxy import headers
from ibexd.proxy.call import Call
from ibexd.proxy.response import Response

_BYTES_IN_PLACE = 1 << 18  # more than this is worked on in a thread


class _Collector:
    has_begun = False

    def __init__(self, max_bytes: int) -> None:
        self.body = bytearray()
        self._max_bytes = max_bytes

    async def write(self, data: bytes, *, is_last: bool) -> None:
        self.body += data
        if len(self.body) > self._max_bytes:
            raise Overflow(
                f"the reply is over {self._max_bytes} bytes, too large to check whole"
                " (max_event_bytes)"
            )


class Forced:
    def __init__(self, call: Call, transcript: Transcript | None) -> None:
        self._call = call
        self._transcript = transcript
        self._texts: list[tuple[str, str]] = []
        self._waiting = trio.CancelScope()
        # Nothing is logged as seen by the client until it is known that it will be.
        self.draft = transcript and Transcript(
            transcript.room + 1, lambda lane, text: self._texts.append((lane, text))
        )

    async def keep_alive(self) -> None:
        """Runs beside the request. A short wait keeps the upstream's own status and headers."""
        client, replay = self._call.client, self._call.replay
        with self._waiting:
            while replay:
                await trio.sleep(self._call.server.replay_keep_alive_seconds)
                if not client.status:
                    await client.begin(200, [(b"content-type", replay.content_type)])
                await client.write(replay.filler, is_last=False)

    async def send(self, response: Response) -> None:
        call, client, replay = self._call, self._call.client, self._call.replay
        sent = headers.without(response.headers(), headers.OF_THE_BYTES)
        source = response.open(call.server.max_event_bytes)
        collector = _Collector(call.server.max_event_bytes)
        await response.relay(collector)
        body, succeeded = bytes(collector.body), response.status < 300
        if self.draft:
            self.draft.flush()
        if succeeded and call.target.agent.document_stages:
            body = await trio.to_thread.run_sync(
                self._revise, response, body, abandon_on_cancel=True
            )
        if replay and succeeded and not source.is_stream:
            is_large = len(body) > _BYTES_IN_PLACE
            body = (
                await trio.to_thread.run_sync(replay.events, body)
                if is_large
                else replay.events(body)
            )
            sent = [
                *headers.without(sent, (b"content-type",)),
                (b"content-type", replay.content_type),
            ]

        self._waiting.cancel()
        if self._transcript:
            for lane, text in self._texts:
                self._transcript.add(lane, text)
        if not client.status:
            await client.begin(response.status, [*sent, (b"content-length", b"%d" % len(body))])
        elif replay and not succeeded:
            await client.write(replay.error(body), is_last=False)
            raise UpstreamFailed(f"the upstream answered {response.status}", code="upstream_error")
        await client.write(body, is_last=True)

    def _revise(self, response: Response, body: bytes) -> bytes:
        """Run the document stages on the guarded reply, as a second layer of edits."""
        call, revision = self._call, Revision()
        dialect, agent = call.outgoing.dialect, call.target.agent
        head = response.head._replace(content_encoding="")
        source = Source(dialect, head, lambda _: (), call.server.limits, len(body))
        guard = response.new_guard(call, revision, None, layer=1)
        for batch in (*source.feed(body), *source.flush()):
            guard.feed(batch, 0)
        try:
            texts = revision.revise(agent.document_stages, dialect.name, call.outgoing.model)
        finally:
            response.inspection.skipped_stages |= revision.skipped_stages
        guard.finish(0)
        revised = guard.take()
        if revised != body and self._transcript:
            survey, self._texts = Survey(agent.policy), []
            for text in texts:
                value = (
                    call.masks.hide(text.value, is_json=text.is_json) if call.masks else text.value
                )
                self._texts.append(
                    (text.lane, apply(value, survey.masks(value, is_json=text.is_json)))
                )
        return revised
