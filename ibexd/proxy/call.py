"""One request, made ready for its upstream."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

import httpx

from ibexd.config.server import ServerSettings
from ibexd.core.reply.guard import Renames
from ibexd.core.reply.replay import Replay
from ibexd.core.reply.transcript import Transcript
from ibexd.core.request.masking import Masks
from ibexd.core.request.outgoing import Outgoing
from ibexd.errors import UpstreamFailed
from ibexd.proxy import credentials, headers
from ibexd.proxy.client import Client
from ibexd.proxy.target import Target

_BATCHES = "/v1/messages/batches/"


@dataclass
class Call:
    client: Client
    target: Target
    server: ServerSettings
    outgoing: Outgoing
    is_scanned: bool = True
    is_forced: bool = False
    """The reply is checked whole before any of it is sent."""
    replay: Replay | None = None
    masks: Masks | None = None

    def prepare(self, log: Transcript | None) -> None:
        """Apply the agent's settings to the request. This takes time, so it may run in a thread."""
        client, outgoing, agent = self.client, self.outgoing, self.target.agent
        guard, path = agent.settings.guard, unquote(outgoing.path)
        self.is_scanned = not any(fnmatchcase(path, each) for each in guard.unscanned_paths)
        masking = guard.mask_requests and self.is_scanned
        content = client.header(b"content-type"), client.header(b"content-encoding")
        # Gemini's SDK labels each part of a file as JSON, whatever it is.
        is_file = client.header(b"x-goog-upload-offset") and not outgoing.dialect.stream_switch
        if masking or not is_file:
            outgoing.read(*content, self.server.limits, must=masking)
        outgoing.map_models(agent.settings.models)
        if self.is_scanned:
            outgoing.ask_from_the_start()

        self.is_forced = self.is_scanned and self._must_be_whole()
        as_array = outgoing.wants_an_array
        if self.is_forced:
            outgoing.ask_for_whole_reply()
        outgoing.unseal(self.target.sealer, masking=masking)
        if masking:
            key = self.target.masking_key
            self.masks = outgoing.mask(agent.policy, key, guard.restore_in_tools, log)
        elif log:
            outgoing.transcribe(agent.policy, log)
        outgoing.render()
        if self.is_forced and outgoing.wants_stream:
            self.replay = Replay(outgoing.dialect, outgoing.options, as_array)

    def _must_be_whole(self) -> bool:
        agent, outgoing = self.target.agent, self.outgoing
        if outgoing.dialect.replay is None:  # no stream to turn off, but a stored reply is a reply
            return bool(agent.document_stages) and outgoing.dialect.name == "responses"
        setting = agent.settings.force_nonstream
        models = () if isinstance(setting, bool) else setting
        asked = self.client.header(b"x-ibex-force-nonstream").lower()
        return (
            self.server.force_nonstream
            or setting is True
            or outgoing.model in models
            or outgoing.upstream_model in models
            or bool(agent.document_stages)
            or asked not in ("", "0", "false", "no", "off")
        )

    @property
    def upstream_path(self) -> str:
        return self.target.upstream_path(self.outgoing.path)

    def request(self, traceparent: bytes | None) -> httpx.Request:
        """Build the request, and let go of its body."""
        outgoing, target, path = self.outgoing, self.target, self.upstream_path
        sent = headers.going_up(
            self.client.headers, is_scanned=self.is_scanned, is_rewritten=outgoing.is_rewritten
        )
        sent, query = credentials.for_upstream(
            target.agent, sent, outgoing.query, outgoing.dialect.name, target.route.host, path
        )
        if traceparent:
            sent = [*headers.without(sent, (b"traceparent",)), (b"traceparent", traceparent)]
        body, outgoing.body = outgoing.body, b""
        # The target goes as it was written: httpx would normalise it.
        written = f"{path}{'?' * bool(query)}{'&'.join(query)}".encode("latin-1")
        return httpx.Request(
            self.client.method,
            target.url,
            headers=sent,
            content=body,
            extensions={"route": target.route, "target": written},
        )

    @property
    def shown_model(self) -> str | None:
        outgoing = self.outgoing
        return outgoing.model if outgoing.model in self.target.agent.settings.models else None

    @property
    def renames(self) -> Renames:
        renames = {"link": self._link}
        if shown := self.shown_model:
            renames["model"] = lambda _: shown
        if self.target.agent.settings.models:
            renames["other model"] = self._other_model
        return renames

    def _other_model(self, name: str, /) -> str:
        """A fallback, or a model in a breakdown of usage: it may or may not be the asked one."""
        models, shown = self.target.agent.settings.models, self.shown_model
        for asked in [shown, *models] if shown else models:
            # A provider answers with a dated snapshot of the name that it was given.
            if name.startswith(models[asked]) and not name[len(models[asked]) :].strip(
                "-@0123456789"
            ):
                return asked
        return name

    def _link(self, link: str, /) -> str:
        """An SDK fetches a batch's results from where it is told to."""
        path = self.target.own_path(link, self.upstream_path)
        if path is None and _BATCHES in link:  # a router in between left the provider's address
            path = self.target.prefix + link[link.index(_BATCHES) :]
        if path is None:
            raise UpstreamFailed("the upstream's results_url leads around ibexd", code="redirect")
        return self.own_url(path)

    def own_url(self, path: str) -> str:
        is_tls = "https" in (self.client.scope["scheme"], self.client.header(b"x-forwarded-proto"))
        return f"{'https' if is_tls else 'http'}://{self.client.header(b'host')}{path}"
