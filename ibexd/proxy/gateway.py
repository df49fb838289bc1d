"""The proxy as an ASGI application."""

from typing import Any

import trio

from ibexd.config.load import Config
from ibexd.errors import RequestFailed
from ibexd.log.ids import new_request_id
from ibexd.proxy.admission import Admission, Occupancy
from ibexd.proxy.client import Client
from ibexd.proxy.exchange import Exchange
from ibexd.proxy.observer import Observer
from ibexd.proxy.record import record_of
from ibexd.proxy.target import Target
from ibexd.proxy.transport import Transport


class Gateway:
    def __init__(
        self, config: Config, secret: bytes, observer: Observer, occupancy: Occupancy | None = None
    ) -> None:
        """`secret` is what the keys for seals and masks are derived from."""
        self.transport = Transport()
        self._secret = secret
        self._observer = observer
        self._admission = Admission(0, occupancy or Occupancy(), observer.obstacle)
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Serve new requests by this configuration. Those under way keep theirs."""
        self._targets = {
            name: Target(agent, self._secret, config.server.connect_seconds)
            for name, agent in config.agents.items()
        }
        self._admission.max_open_requests = config.server.max_open_requests
        self.config = config

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        arrived = trio.current_time()
        client = Client(scope, receive, send, new_request_id())
        observation = self._observer.begin(client.headers)
        exchange = Exchange(client, self.config, observation)
        try:
            await exchange.run(self._targets, self._admission, self.transport)
        except BaseException:  # cancelled: the time for draining is up
            if not client.is_answered:
                exchange.failure = RequestFailed("the daemon stopped", code="shutdown")
            raise
        finally:
            for transcript in exchange.transcripts:
                transcript.flush()
            record = record_of(exchange, arrived, trio.current_time())
            observation.finish(record, exchange.target.agent if exchange.target else None)
