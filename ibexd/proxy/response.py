"""Takes the upstream's response to the client: through the guard, or, where allowed, as it is."""

from typing import cast

import httpx

from ibexd.core.reply.guard import Guard
from ibexd.core.reply.ledger import Ledger
from ibexd.core.reply.resumption import Resumption
from ibexd.core.reply.sample import Head
from ibexd.core.reply.source import HELD_BYTES, Source
from ibexd.core.reply.transcript import Transcript
from ibexd.core.text.lane import Inspection
from ibexd.errors import UpstreamFailed
from ibexd.proxy import headers
from ibexd.proxy.call import Call
from ibexd.proxy.client import Client, Headers
from ibexd.proxy.relay import Relay, Sink
from ibexd.proxy.silence import Silence

_LINKS = (b"location", b"x-goog-upload-url")
_WITHOUT_BODY = (204, 304)
_UNSIGNED_APIS = ("responses", "ollama")


class Response:
    def __init__(self, call: Call, upstream: httpx.Response, transcript: Transcript | None) -> None:
        self.status = upstream.status_code
        self.body = cast(httpx.AsyncByteStream, upstream.stream)
        self.inspection = Inspection(call.target.agent.policy, call.masks)
        self.guard = self.new_guard(call, self.inspection, transcript)
        self.source: Source | None = None
        self.head = Head(
            self.status,
            upstream.headers.get("content-type", ""),
            upstream.headers.get("content-encoding", ""),
            call.client.method,
            call.outgoing.wants_stream and not call.is_forced,
        )
        self._call = call
        self._upstream_headers = upstream.headers.raw
        self._silence = Silence(call.server.upstream_silence_seconds)

    @staticmethod
    def new_guard(
        call: Call, inspection: Inspection, transcript: Transcript | None, layer: int = 0
    ) -> Guard:
        dialect = call.outgoing.dialect
        signs = dialect.name not in _UNSIGNED_APIS
        return Guard(
            dialect,
            inspection,
            call.server.limits,
            transcript=transcript,
            ledger=Ledger(call.target.sealer, dialect, layer) if signs else None,
            renames=None if layer else call.renames,
        )

    @property
    def has_body(self) -> bool:
        return self._call.client.method != "HEAD" and self.status not in _WITHOUT_BODY

    def headers(self) -> Headers:
        """Raises for a redirect that an SDK would follow around the guard."""
        call = self._call
        keys = call.target.agent.policy.provider_keys
        kept = headers.going_down(self._upstream_headers, call.shown_model, keys)
        for index, (name, value) in enumerate(kept):
            if name not in _LINKS:
                continue
            if path := call.target.own_path(value.decode("latin-1"), call.upstream_path):
                link = path if name == b"location" else call.own_url(path)
                kept[index] = name, link.encode("latin-1")
            elif 300 <= self.status < 400:
                raise UpstreamFailed(
                    "the upstream redirects to another address, where the reply would not be"
                    " scanned; make that address the agent's upstream",
                    code="redirect",
                )
        return kept

    async def send(self) -> None:
        client = self._call.client
        if not (self._call.is_scanned and self.has_body):
            await self._send_unscanned()
            return
        after = self._call.outgoing.starting_after
        resumption = None if after is None else Resumption(after, self._call.server.limits)
        sink = _ClientSink(client, self, self.headers(), resumption)
        if self.open(HELD_BYTES).promises_a_stream:
            await sink.begin(None)
        await self.relay(sink)

    def open(self, held_bytes: int) -> Source:
        dialect, limits = self._call.outgoing.dialect, self._call.server.limits
        self.source = Source(dialect, self.head, self.inspection.sift, limits, held_bytes)
        return self.source

    async def relay(self, sink: Sink) -> None:
        assert self.source is not None
        max_runes = self._call.target.agent.settings.guard.max_buffer_runes
        await Relay(self.source, self.guard, max_runes).run(self.body, self._silence, sink)

    async def _send_unscanned(self) -> None:
        client = self._call.client
        await client.begin(self.status, self.headers())
        with self._silence:
            async for chunk in self.body:
                self._silence.pause()
                await client.write(chunk, is_last=False)
                self._silence.restart()
        await client.write(b"", is_last=True)


class _ClientSink:
    """Sends the headers with the first bytes, when it is known whether those are all."""

    def __init__(
        self, client: Client, response: Response, sent: Headers, resumption: Resumption | None
    ) -> None:
        self.has_begun = False
        self._resumption = resumption
        self._client = client
        self._response = response
        self._headers = sent

    async def begin(self, length: int | None) -> None:
        self.has_begun = True
        source, sent = self._response.source, self._headers
        if not (source and source.kind == "media" and not self._response.head.content_encoding):
            sent = headers.without(sent, headers.OF_THE_BYTES)
            if length is not None:
                sent.append((b"content-length", b"%d" % length))
        await self._client.begin(self._response.status, sent)

    async def write(self, data: bytes, *, is_last: bool) -> None:
        if self._resumption and (source := self._response.source) and source.kind == "sse":
            data = self._resumption.unseen(data)
        if not self.has_begun:
            await self.begin(len(data) if is_last else None)
        await self._client.write(data, is_last=is_last)
