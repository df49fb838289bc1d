"""The parent of several workers. It serves nothing, and has no threads or event loop to fork.

It alone reads the configuration. Workers get it by the fork or over their link (see `child`), so
they all serve by the same one, whatever has happened to the files since.
"""

import logging
import os
import pickle
import select
import signal
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NoReturn

import trio

from ibexd.service import child, diagnostics, signals
from ibexd.service.lifecycle import BEATS, Lifecycle
from ibexd.service.occupancy import SharedOccupancy
from ibexd.telemetry.sharing import SharedMetrics

logger = logging.getLogger("ibexd")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10  # a worker that lives this long starts the pauses over


@dataclass
class _Vacancy:
    """A place for a worker, to be filled after a pause."""

    column: int
    pause_seconds: float = 0
    since: float = 0

    @property
    def due(self) -> float:
        return self.since + self.pause_seconds


@dataclass
class _Child:
    pid: int
    link: socket.socket
    place: _Vacancy
    unconfirmed: int = 1  # configurations that it has yet to take
    missed_beats: int = 0

    def fileno(self) -> int:
        return self.link.fileno()


class Supervisor:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._workers = lifecycle.setup.config.server.workers
        self._metrics = SharedMetrics()
        self._occupancy = SharedOccupancy(self._workers)
        self._children: list[_Child] = []
        self._vacancies: list[_Vacancy] = []
        self._signals, self._wakeup = socket.socketpair()
        self._is_reloading = False
        self._next_beat = 0.0

    def serve(self) -> None:
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        self._start([0])  # alone, so that what keeps any worker from starting is said once
        self._start(list(range(1, self._workers)))
        self._lifecycle.started()
        signals.release()
        while self._children or self._vacancies:
            self._turn()
        signals.ignore()

    def close(self) -> None:
        self._metrics.close()

    def _start(self, columns: list[int]) -> None:
        for new in [self._fork(_Vacancy(column)) for column in columns]:
            if new.link.recv(1) != child.CONFIGURED:
                if (status := _wait_for(new)) < 0:  # any other has said why
                    logger.error("worker %d %s as it started", new.pid, _fate(status))
                raise SystemExit(1)
            new.unconfirmed = 0

    def _turn(self) -> None:
        due = min([self._next_beat, *(vacancy.due for vacancy in self._vacancies)])
        sources: list[_Child | socket.socket] = [self._signals, *self._children]
        for source in select.select(sources, [], [], max(0, due - time.monotonic()))[0]:
            if isinstance(source, _Child):
                self._hear(source)
            else:
                self._answer(source.recv(1)[0])
        if self._is_reloading and not any(each.unconfirmed for each in self._children):
            self._is_reloading = False
            self._lifecycle.reloaded()
        self._fill_vacancies()
        if time.monotonic() >= self._next_beat:
            self._beat()

    def _answer(self, number: int) -> None:
        if not self._lifecycle.is_stopping:
            self._reload() if number == signals.RELOAD else self._drain()
        elif number != signals.RELOAD:
            for each in self._children:
                each.link.shutdown(socket.SHUT_WR)

    def _reload(self) -> None:
        if setup := self._lifecycle.load_again():
            self._is_reloading = True
            message = pickle.dumps(setup.config)
            for each in self._children:
                each.unconfirmed += 1
                try:
                    each.link.sendall(message)
                except OSError:
                    _kill(each)

    def _drain(self) -> None:
        self._vacancies.clear()
        for listener in self._lifecycle.listeners.proxy:
            listener.close()
        for each in self._children:
            os.kill(each.pid, signal.SIGTERM)
        self._lifecycle.stopping()

    def _hear(self, speaker: _Child) -> None:
        with suppress(ConnectionError):
            if news := speaker.link.recv(4096):
                speaker.missed_beats = 0
                speaker.unconfirmed -= news.count(child.CONFIGURED)
                return
        self._bury(speaker)

    def _beat(self) -> None:
        """Counts beats and not seconds, so that a daemon that was suspended kills no worker."""
        self._next_beat = time.monotonic() + self._lifecycle.beat_seconds
        if any(not each.missed_beats and not each.unconfirmed for each in self._children):
            self._lifecycle.notifier.alive()
        for each in self._children:
            each.missed_beats += 1
            if each.missed_beats > BEATS:
                _kill(each)

    def _bury(self, dead: _Child) -> None:
        self._children.remove(dead)
        status = _wait_for(dead)
        self._metrics.forget(dead.pid)
        self._occupancy.clear(dead.place.column)
        if not self._lifecycle.is_stopping:
            pause = self._vacate(dead.place)
            logger.error("worker %d %s; another starts in %g s", dead.pid, _fate(status), pause)
        elif status:
            logger.error("worker %d %s", dead.pid, _fate(status))

    def _vacate(self, place: _Vacancy) -> float:
        now = time.monotonic()
        pause = 0 if now - place.due > _LONGEST_PAUSE_SECONDS else 2 * place.pause_seconds
        pause = min(pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._vacancies.append(_Vacancy(place.column, pause, now))
        return pause

    def _fill_vacancies(self) -> None:
        for place in [each for each in self._vacancies if each.due <= time.monotonic()]:
            self._vacancies.remove(place)
            signals.hold()
            try:
                self._fork(place)
            except OSError as error:
                pause = self._vacate(place)
                logger.error("cannot start a worker: %s; next try in %g s", error.strerror, pause)
            signals.release()

    def _fork(self, place: _Vacancy) -> _Child:
        """Call with signals held, or the child's first ones would reach its parent's loop."""
        link, far_end = socket.socketpair()
        with far_end:
            if not (pid := os.fork()):
                link.close()
                self._become_worker(far_end, place.column)
        link.settimeout(self._lifecycle.beat_seconds * BEATS)
        self._children.append(_Child(pid, link, place))
        return self._children[-1]

    def _become_worker(self, link: socket.socket, column: int) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            for parents in (self._signals, self._wakeup, *(each.link for each in self._children)):
                parents.close()
            self._lifecycle.listeners.claim.close()
            self._occupancy.column = column
            with diagnostics.one_line_on_failure(), closing(self):
                trio.run(child.serve, self._lifecycle, link, self._occupancy)
            status = 0
        finally:
            os._exit(status)


def _kill(stuck: _Child) -> None:
    logger.error("worker %d does not answer", stuck.pid)
    os.kill(stuck.pid, signal.SIGKILL)


def _wait_for(ended: _Child) -> int:
    ended.link.close()
    return os.waitstatus_to_exitcode(os.waitpid(ended.pid, 0)[1])


def _fate(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
