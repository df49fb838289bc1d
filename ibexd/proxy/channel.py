"""A memory channel whose capacity is counted in runes."""

from typing import Generic, TypeVar

import trio

T = TypeVar("T")

_BATCHES = 2  # batches with no text weigh nothing, so their number is bounded too


class RuneChannel(Generic[T]):
    """Admits a send while fewer than `max_runes` are outstanding, so one larger item still passes.

    Runes stay outstanding after they are received, until the receiver gives them back.
    """

    def __init__(self, max_runes: int) -> None:
        self._max_runes = max_runes
        self._outstanding = 0
        self._queued = 0
        self._waiting = trio.lowlevel.ParkingLot()
        self._sender, self._receiver = trio.open_memory_channel[T](_BATCHES + 1)

    @property
    def has_room(self) -> bool:
        return self._outstanding < self._max_runes and self._queued < _BATCHES

    async def send(self, item: T, runes: int) -> None:
        """Passes no checkpoint unless it has to wait."""
        while not self.has_room:
            await self._waiting.park()
        self._outstanding += runes
        self.send_now(item)

    def send_now(self, item: T) -> None:
        """For the last item, which has a place of its own: it travels with the one before."""
        self._queued += 1
        self._sender.send_nowait(item)

    async def receive_all(self) -> list[T]:
        """Wait for an item, and take whatever else is queued with it."""
        items = [await self._receiver.receive()]
        while len(items) < self._queued:
            items.append(self._receiver.receive_nowait())
        self._queued = 0
        return items

    def give_back(self, runes: int) -> None:
        self._outstanding -= runes
        if self._waiting:
            self._waiting.unpark_all()
