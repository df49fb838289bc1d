"""The bounds on what one request may make the core hold. Each is a setting."""

from typing import NamedTuple

MIB = 1 << 20


class Limits(NamedTuple):
    max_request_bytes: int = 64 * MIB  # providers take up to 50 MB
    max_event_bytes: int = 32 * MIB  # one event can hold a generated image
    max_held_bytes: int = 64 * MIB
    max_inflated_bytes: int = 128 * MIB
    max_json_depth: int = 512
