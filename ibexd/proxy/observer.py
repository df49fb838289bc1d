"""What the proxy tells the rest of the daemon. None of it may wait or raise."""

from typing import Protocol

from ibexd.config.load import Agent
from ibexd.log.records import RequestRecord, TextRecord
from ibexd.proxy.client import Headers


class Observation(Protocol):
    """Of one request."""

    @property
    def traceparent(self) -> bytes | None: ...

    def write(self, text: TextRecord, /) -> None: ...

    def finish(self, record: RequestRecord, agent: Agent | None) -> None: ...


class Observer(Protocol):
    def begin(self, headers: Headers) -> Observation: ...

    def obstacle(self) -> str | None:
        """Why new requests must be refused, if they must."""
