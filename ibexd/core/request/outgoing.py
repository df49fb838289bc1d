"""A request on its way up. Every byte that no setting asks to change goes as it came."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from ibexd.core.dialects.dialect import Dialect
from ibexd.core.limits import Limits
from ibexd.core.reply.seal import SEAL_START, Sealer
from ibexd.core.reply.transcript import Transcript
from ibexd.core.request.masking import Finder, Masks
from ibexd.core.request.texts import RequestText, read_request
from ibexd.core.request.unsealing import unseal
from ibexd.core.text.edits import Edit, Edits, apply
from ibexd.core.text.policy import Policy
from ibexd.core.wire.compression import BadEncoding, Decompressor
from ibexd.core.wire.frame import Frame, Patch
from ibexd.core.wire.jsontext import InvalidJson, Path, parse_whole
from ibexd.errors import Refused

# Azure's `/models/chat/completions` and `/models/embeddings` name none.
_MODEL_IN_PATH = re.compile(
    r"(?<=/models/)(?!embeddings$)[^/]+?(?=(?::|%3[Aa])[A-Za-z]+/?$|/?$|/operations/)"
    r"|(?<=/deployments/)[^/]+"
)
_STREAMING_METHOD = re.compile(r"(?::|%3[Aa])stream(GenerateContent|RawPredict)/?$")
_WHOLE_METHODS = {"GenerateContent": ":generateContent", "RawPredict": ":rawPredict"}
_ASKS_FOR_SSE = ("alt=sse", "$alt=sse")
# Where a batch's entry or a wrapped request names its model.
_INNER_REQUESTS = ("params", "generateContentRequest")


def too_large(limit: int) -> Refused:
    message = f"the request body is over {limit} bytes (max_request_bytes)"
    return Refused(message, status=413, code="request_too_large")


@dataclass
class Outgoing:
    """Made from the client's request, then changed one step at a time, then `render`ed."""

    dialect: Dialect
    path: str
    query: list[str]  # its pairs, as they were written
    body: bytes
    model: str = ""
    upstream_model: str = ""
    wants_stream: bool = False
    starting_after: int | None = None
    broken_seals: int = 0
    is_rewritten: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    _patch: Patch | None = None
    _texts: list[RequestText] | None = None

    def read(self, content_type: str, encoding: str, limits: Limits, *, must: bool) -> None:
        """Parse the body if it is JSON. With `must`, any other body is refused."""
        expects_json = self.dialect.stream_switch is not None
        says_json = re.search(r"[/+]json\b(?!l)", content_type) is not None
        if expects_json or (self.body and (must or says_json or self.body.startswith(b"{"))):
            try:
                self._patch = Patch(_parsed(_decoded(self.body, encoding, limits), limits))
            except Refused:
                if expects_json or must or says_json:
                    raise
        if expects_json and not isinstance(self._patch and self._patch.frame.value, dict):
            raise Refused("the request body must be a JSON object")

        in_path = _MODEL_IN_PATH.search(self.path)
        named = unquote(in_path[0]) if in_path else self.fields.get("model")
        self.model = self.upstream_model = named if isinstance(named, str) else ""
        match self.dialect.stream_switch:
            case "path":
                self.wants_stream = bool(_STREAMING_METHOD.search(self.path))
            case "body":
                self.wants_stream = self.fields.get("stream") is True
            case "body, on by default":
                self.wants_stream = self.fields.get("stream") is not False

    @property
    def fields(self) -> dict[str, Any]:
        """The members of the body as the client sent it."""
        value = self._patch.frame.value if self._patch else None
        return value if isinstance(value, dict) else {}

    @property
    def wants_an_array(self) -> bool:
        """Gemini streams one, unless it is asked for SSE."""
        is_gemini = self.dialect.stream_switch == "path"
        return is_gemini and not any(unquote(pair) in _ASKS_FOR_SSE for pair in self.query)

    def map_models(self, names: Mapping[str, str]) -> None:
        if not names:
            return
        self.upstream_model = names.get(self.model, self.model)
        if self.upstream_model != self.model:
            mapped = quote(self.upstream_model, safe="@/")
            self.path = _MODEL_IN_PATH.sub(lambda _: mapped, self.path, count=1)
        for path, name in self._named_models():
            # Gemini's bodies name a model with this prefix.
            prefix = "models/" if name.startswith("models/") and name not in names else ""
            if self._patch and (mapped_name := names.get(name.removeprefix(prefix))):
                self._patch.replace(path, json.dumps(prefix + mapped_name))

    def _named_models(self) -> list[tuple[Path, str]]:
        requests: list[tuple[Path, dict[str, Any]]] = [((), self.fields)]
        places: list[tuple[Path, Any]] = []
        for key in ("fallbacks", "requests"):
            entries = self.fields.get(key)
            for index, entry in enumerate(entries if isinstance(entries, list) else ()):
                if isinstance(entry, dict):
                    requests.append(((key, index), entry))
                elif key == "fallbacks":
                    places.append(((key, index), entry))
        for path, request in requests:
            places.append(((*path, "model"), request.get("model")))
            for key in _INNER_REQUESTS:
                if isinstance(inner := request.get(key), dict):
                    places.append(((*path, key, "model"), inner.get("model")))
        return [(path, name) for path, name in places if isinstance(name, str)]

    def ask_from_the_start(self) -> None:
        """A stream that is taken up again could begin inside a match."""
        for pair in list(self.query) if self.dialect.name == "responses" else ():
            name, _, value = unquote(pair).partition("=")
            if name == "starting_after":
                if not re.fullmatch("-?[0-9]{1,18}", value):
                    raise Refused("starting_after must be a whole number")
                self.starting_after = int(value)
                self.query.remove(pair)

    def ask_for_whole_reply(self) -> None:
        patch, fields = self._patch, self.fields
        # A background response has no whole form but "queued", so its stream is checked whole.
        if patch is None or not self.wants_stream or fields.get("background") is True:
            return
        self.path = _STREAMING_METHOD.sub(lambda found: _WHOLE_METHODS[found[1]], self.path)
        if self.dialect.stream_switch == "path":
            self.query = [pair for pair in self.query if unquote(pair) not in _ASKS_FOR_SSE]
            flag = ("toolConfig", "functionCallingConfig", "streamFunctionCallArguments")
            patch.remove(flag)
            patch.remove(("request", *flag))
        elif "stream" in fields:
            patch.replace(("stream",), "false")
            patch.remove(("stream_options",))
        else:
            patch.edit(patch.frame.start, [Edit(0, 1, '{"stream":false' + "," * bool(fields))])

    def unseal(self, sealer: Sealer, *, masking: bool) -> None:
        """Masking needs this even with no seal, to know which text is signed."""
        if self._patch and (masking or SEAL_START in self._patch.frame.text):
            self.broken_seals = unseal(self._read_texts(), sealer)

    def mask(
        self, policy: Policy, key: bytes, tools: Collection[str] | None, log: Transcript | None
    ) -> Masks:
        masks = Masks(policy, key, tools)
        found = masks.mask([text for text in self._read_texts() if text.is_text])
        if log:
            self._transcribe(found, log)
        return masks

    def transcribe(self, policy: Policy, log: Transcript) -> None:
        self._transcribe(Finder(policy).find([t for t in self._read_texts() if t.is_text]), log)

    def _transcribe(self, found: Mapping[RequestText, Edits], log: Transcript) -> None:
        for text in self._read_texts():
            if text.is_text and text.field.value and not text.is_key:
                speaker = text.field.scope[0] if text.field.scope else "request"
                log.add(str(speaker), apply(text.field.value, found.get(text, ())) + "\n")
        log.flush()

    def render(self) -> None:
        if self._patch:
            for text in self._texts or ():
                self._patch.edit(text.where, text.edits)
            rendered = self._patch.render()
            if rendered is not self._patch.frame.raw:
                self.body, self.is_rewritten = rendered, True
        # What a replay needs to know. The rest goes: a reply can take minutes.
        self.options = {key: self.fields.get(key) for key in ("model", "stream_options")}
        self._patch = self._texts = None

    def _read_texts(self) -> list[RequestText]:
        if self._texts is None:
            self._texts = read_request(self._patch.frame) if self._patch else []
        return self._texts


def _decoded(body: bytes, encoding: str, limits: Limits) -> bytes:
    parts, size = [], 0
    try:
        decompressor = Decompressor(encoding, limits.max_inflated_bytes)
        for part in decompressor.feed(body):
            parts.append(part)
            size += len(part)
            if size > limits.max_request_bytes:
                raise too_large(limits.max_request_bytes)
        decompressor.flush()
    except BadEncoding as error:
        raise Refused(f"the request body cannot be read: it has {error}") from None
    return b"".join(parts)


def _parsed(body: bytes, limits: Limits) -> Frame:
    try:
        text = body.decode()
        value, start = parse_whole(text, limits.max_json_depth, int(text.startswith("\ufeff")))
    except (UnicodeDecodeError, InvalidJson) as error:
        cause = error if isinstance(error, InvalidJson) else "invalid UTF-8"
        raise Refused(f"the request body cannot be read: it has {cause}") from None
    return Frame(body, text, start, value)
