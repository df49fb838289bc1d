"""The gateway's settings and the model's conduct in each kind of session."""

from dataclasses import dataclass

KEEP_ALIVE_SECONDS = 0.2  # in a slow scenario


@dataclass(frozen=True)
class Scenario:
    name: str
    copies_values: bool = False
    """Otherwise the model writes only the names of the settings."""
    masks: bool = False
    forces: bool = False
    has_keys: bool = False
    is_slow: bool = False
    """The model takes so long that the gateway sends keep-alives."""

    @property
    def is_blocked(self) -> bool:
        return self.copies_values and not self.masks


SCENARIOS = [
    Scenario("defaults"),
    Scenario("masked", copies_values=True, masks=True),
    Scenario("forced", forces=True),
    Scenario("forced-slow", forces=True, is_slow=True),
    Scenario("masked-forced", copies_values=True, masks=True, forces=True),
    Scenario("keys", has_keys=True),
    Scenario("blocked", copies_values=True),
    Scenario("blocked-forced", copies_values=True, forces=True),
]
