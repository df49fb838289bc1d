"""Starting, reloading and stopping, as far as they are the same for any number of workers."""

import logging
from collections.abc import Callable
from pathlib import Path

from ibexd.config.load import DEFAULT_AGENT, Config
from ibexd.config.server import Address
from ibexd.config.state import prepare_state_dir
from ibexd.service.diagnostics import describe
from ibexd.service.listeners import Listeners, address_of, require_keys
from ibexd.service.setup import Setup, keep_fixed, prepare
from ibexd.service.systemd import Notifier

logger = logging.getLogger("ibexd")

_DEFAULT_PATIENCE_SECONDS = 60
BEATS = 4  # signs of life in each watchdog period, so that one late sign is not fatal


class Lifecycle:
    """Tells the operator and the service manager of each step."""

    def __init__(self, load: Callable[[], Config], state_dir: Path) -> None:
        config = load()
        self.listeners = Listeners.open(config.server)
        self.setup = self._checked(config)
        prepare_state_dir(state_dir)
        self.state_dir = state_dir
        self.notifier = Notifier()
        self.beat_seconds = (self.notifier.watchdog_seconds or _DEFAULT_PATIENCE_SECONDS) / BEATS
        self.is_stopping = False
        self._load = load

    def started(self) -> None:
        config, listeners = self.setup.config, self.listeners
        proxy = [_url(each, secure=bool(self.setup.tls)) for each in listeners.addresses]
        admin = [_url(address_of(each)) for each in listeners.admin]
        serving = f"serving on {' and '.join(proxy)}"
        logger.info("%s (admin on %s); %s", serving, " and ".join(admin), self._what_is_kept())
        for name in config.agents:
            prefix = "" if name == DEFAULT_AGENT else f"/{name}"
            logger.info("the agent '%s' has the base URL %s%s", name, proxy[0], prefix)
        self.notifier.ready(serving)

    def load_again(self) -> Setup | None:
        """The next setup, or None if it is refused. This takes time, so it may run in a thread."""
        self.notifier.reloading()
        try:
            config, postponed = keep_fixed(self.setup.config, self._load())
            self.setup = self._checked(config)
        except Exception as error:
            self._end_reload(logging.ERROR, f"kept the old configuration: {describe(error)}")
            return None
        if postponed:
            logger.warning("a restart is needed for the change to %s", ", ".join(postponed))
        return self.setup

    def reloaded(self) -> None:
        """Call when every worker has the setup that `load_again` gave."""
        agents = ", ".join(self.setup.config.agents)
        self._end_reload(logging.INFO, f"reloaded the configuration; the agents are {agents}")

    def stopping(self) -> None:
        self.is_stopping = True
        self.listeners.make_way()
        self.notifier.stopping()
        seconds = self.setup.config.server.drain_seconds
        logger.info("stopping; open requests get %g s, unless a second signal comes", seconds)

    def _checked(self, config: Config) -> Setup:
        for address in self.listeners.addresses:
            require_keys(config, address)
        return prepare(config)

    def _end_reload(self, level: int, result: str) -> None:
        logger.log(level, "%s", result)
        if not self.is_stopping:
            self.notifier.ready(result)

    def _what_is_kept(self) -> str:
        bodies = self.setup.config.settings.log.bodies
        if bodies == "none":
            return f"the log in {self.state_dir} keeps no text"
        return (
            f"the redacted text of {'requests and ' * (bodies == 'all')}replies is kept in the log"
            f' in {self.state_dir}; bodies = "none" under [log] in ibexd.toml turns that off'
        )


def _url(address: Address | str, *, secure: bool = False) -> str:
    if isinstance(address, str):
        return f"unix:{address}"
    return f"{'https' if secure else 'http'}://{address}"
