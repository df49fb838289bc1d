"""Runs a body through the synchronous core, as the relay would."""

import json
from collections import defaultdict

from ibexd import Policy
from ibexd.core.dialects.routes import dialect_for
from ibexd.core.limits import Limits
from ibexd.core.reply.guard import Guard
from ibexd.core.reply.sample import Head
from ibexd.core.reply.source import HELD_BYTES, Source
from ibexd.core.reply.transcript import Transcript
from ibexd.core.text.lane import Inspection
from ibexd.errors import RequestFailed
from tests.support.upstream import JSON, SSE

CHAT = "/v1/chat/completions"
DEFAULT_LIMITS = Limits()


class Guarding:
    """`sent` is what the client has got so far."""

    def __init__(
        self,
        policy=None,
        path=CHAT,
        content_type=SSE,
        *,
        method="POST",
        status=200,
        encoding="",
        limits=DEFAULT_LIMITS,
        held_bytes=HELD_BYTES,
        restorer=None,
        **guard,
    ):
        dialect = dialect_for(method, path)
        self.inspection = Inspection(policy or Policy(), restorer)
        self.logged = defaultdict(str)
        self.transcript = Transcript(1 << 20, self._log)
        head = Head(status, content_type, encoding, method)
        self.source = Source(dialect, head, self.inspection.sift, limits, held_bytes)
        self.guard = Guard(dialect, self.inspection, limits, transcript=self.transcript, **guard)
        self.sent = b""
        self.failure = None

    def _log(self, lane, text):
        self.logged[lane] += text

    def feed(self, *chunks, now=0.0):
        """Returns what these chunks released."""
        before = len(self.sent)
        try:
            for chunk in chunks:
                for batch in self.source.feed(chunk):
                    self.guard.feed(batch, now)
        finally:
            self.sent += self.guard.take()
        return self.sent[before:]

    def run(self, chunks):
        """The whole reply. A failure is kept, not raised."""
        try:
            self.feed(*chunks)
            for batch in self.source.flush():
                self.guard.feed(batch, 0)
            self.guard.finish(0)
        except RequestFailed as failure:
            self.failure = failure
        self.sent += self.guard.take()
        self.transcript.flush()
        return self


def guarded(chunks, *args, **options):
    """What the client gets of a reply that must succeed."""
    run = Guarding(*args, **options).run(chunks)
    if run.failure:
        raise run.failure
    return run.sent


def guarded_json(value, policy=None, path=CHAT, **options):
    return json.loads(guarded([json.dumps(value).encode()], policy, path, JSON, **options))


def only(**rules):
    return Policy(packs=[], rules=rules)
