"""The deadline for an upstream that says nothing."""

from types import TracebackType

import trio

from ibexd.errors import UpstreamFailed

_SLACK = 0.02  # moving a deadline costs as much as scanning an event, so it moves in such steps


class Silence:
    """A context that raises when `seconds` pass without a `restart`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        self._scope = trio.CancelScope()
        self._scope.__enter__()
        self._stale_at = 0.0
        self.restart()

    def restart(self) -> None:
        now = trio.current_time()
        if now >= self._stale_at:
            self._stale_at = now + self._seconds * _SLACK
            self._scope.deadline = self._stale_at + self._seconds

    def pause(self) -> None:
        self._scope.deadline, self._stale_at = float("inf"), 0.0

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scope.__exit__(kind, error, traceback)
        if self._scope.cancelled_caught:
            raise UpstreamFailed(
                f"the upstream sent nothing for {self._seconds:g} s (upstream_silence_seconds)",
                status=504,
                code="upstream_timeout",
            ) from None
