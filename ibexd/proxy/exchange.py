"""The life of one request: route, admit, read, prepare, forward, respond."""

import logging
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote

import trio

from ibexd.config.load import Config
from ibexd.core.dialects.dialect import Dialect
from ibexd.core.dialects.routes import dialect_for
from ibexd.core.reply.transcript import Transcript
from ibexd.core.request.outgoing import Outgoing
from ibexd.errors import Refused, RequestFailed, first_error, summary
from ibexd.log.records import TextRecord
from ibexd.proxy import credentials
from ibexd.proxy.admission import Admission
from ibexd.proxy.call import Call
from ibexd.proxy.client import Client, ClientLeft
from ibexd.proxy.forced import Forced
from ibexd.proxy.observer import Observation
from ibexd.proxy.response import Response
from ibexd.proxy.silence import Silence
from ibexd.proxy.target import Target, find_target
from ibexd.proxy.transport import Transport

logger = logging.getLogger("ibexd")

_BYTES_IN_PLACE = 1 << 19  # a larger request is prepared in a thread, so that streams keep flowing
_SCANNED_BYTES_IN_PLACE = 1 << 15  # each match costs far more than parsing does


class Exchange:
    """Holds one configuration from start to end, so that a reload never changes its policy."""

    def __init__(self, client: Client, config: Config, observation: Observation) -> None:
        self.client = client
        self.path: str = client.scope["raw_path"].decode("latin-1")
        self.query = [p for p in client.scope["query_string"].decode("latin-1").split("&") if p]
        self.offered_keys = credentials.offered_keys(client, self.query)
        self.dialect = self._dialect(self.path)
        self.target: Target | None = None
        self.call: Call | None = None
        self.response: Response | None = None
        self.failure: RequestFailed | None = None
        self.transcripts: list[Transcript] = []
        self.config = config
        self._observation = observation

    async def run(
        self, targets: Mapping[str, Target], admission: Admission, transport: Transport
    ) -> None:
        """Ends in a whole reply, an error status or a cut. Raises only if it is cancelled."""
        client = self.client
        try:
            target = self._route(targets)
            with admission.admit(target.agent):
                call = await self._read(target)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(client.cancel_on_leaving, nursery.cancel_scope)
                    await self._forward(call, transport, nursery)
                    nursery.cancel_scope.cancel()
            if not (client.is_answered or (self.response and self.response.guard.has_released_all)):
                raise ClientLeft("the client left")
        except Exception as error:
            self.failure = self._as_failure(error)
            # Its frames lead back to us, and the cycle would keep the request's body in memory.
            self.failure.__traceback__ = self.failure.__context__ = None
        if self.failure and not client.status and not isinstance(self.failure, ClientLeft):
            await client.refuse(self.failure, self.dialect)

    def _route(self, targets: Mapping[str, Target]) -> Target:
        client = self.client
        if client.scope["http_version"] not in ("1.0", "1.1"):
            raise Refused("ibexd speaks HTTP/1.1 only", status=505, code="http_version")
        self.target, self.path = find_target(targets, self.path)
        self.dialect = self._dialect(self.target.upstream_path(self.path))
        allowed_hosts = self.config.server.allowed_hosts
        credentials.authorize(self.target.agent, client, self.offered_keys, allowed_hosts)
        if client.header(b"upgrade").lower() == "websocket":
            raise Refused("ibexd cannot scan a WebSocket; use HTTP", status=426, code="websocket")
        if client.method in ("CONNECT", "TRACE"):
            raise Refused(f"ibexd does not pass {client.method} on", status=405, code="method")
        return self.target

    async def _read(self, target: Target) -> Call:
        server = self.config.server
        body = await self.client.read_body(server.max_request_bytes, server.request_body_seconds)
        outgoing = Outgoing(self.dialect, self.path, self.query, body)
        self.call = Call(self.client, target, server, outgoing)
        return self.call

    async def _prepare(self, call: Call) -> None:
        log = self._transcript("request")
        is_scanned = log or call.target.agent.settings.guard.mask_requests
        in_place = _SCANNED_BYTES_IN_PLACE if is_scanned else _BYTES_IN_PLACE
        if len(call.outgoing.body) > in_place or self.client.header(b"content-encoding"):
            await trio.to_thread.run_sync(call.prepare, log)
        else:
            call.prepare(log)

    async def _forward(self, call: Call, transport: Transport, nursery: trio.Nursery) -> None:
        await self._prepare(call)
        transcript = self._transcript("response")
        forced = Forced(call, transcript) if call.is_forced else None
        if forced:
            nursery.start_soon(forced.keep_alive)
        with Silence(call.server.upstream_silence_seconds):
            upstream = await transport.handle_async_request(
                call.request(self._observation.traceparent)
            )
        try:
            self.response = Response(call, upstream, forced.draft if forced else transcript)
            if forced and (self.response.has_body or call.replay):
                await forced.send(self.response)
            else:
                await self.response.send()
        finally:
            await upstream.aclose()

    def _transcript(self, side: Literal["request", "response"]) -> Transcript | None:
        log, request_id = self.config.settings.log, self.client.request_id
        if log.bodies not in (side, "all"):
            return None
        keep = self._observation.write  # and not `self`, which would make a cycle

        def write(lane: str, text: str) -> None:
            record = TextRecord(request_id, side, lane, text)
            if trio.lowlevel.in_trio_run():
                keep(record)
            else:  # the log is written from Trio's thread only
                trio.from_thread.run_sync(keep, record)

        transcript = Transcript(log.max_text_bytes, write)
        self.transcripts.append(transcript)
        return transcript

    def _dialect(self, path: str) -> Dialect:
        is_anthropic = bool(self.client.header(b"anthropic-version"))
        return dialect_for(self.client.method, unquote(path), speaks_anthropic=is_anthropic)

    def _as_failure(self, error: BaseException) -> RequestFailed:
        error = first_error(error)
        if isinstance(error, RequestFailed):
            return error
        logger.error("request %s failed closed after %s", self.client.request_id, summary(error))
        return RequestFailed("an internal error; see its diagnostics", status=500, code="internal")
