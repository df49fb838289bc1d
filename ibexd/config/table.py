"""What every table of a configuration file has in common."""

from typing import Annotated, dataclass_transform

from msgspec import Meta, Struct, field

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 86400)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A strict, typed TOML table. Raise `ValueError` from `__post_init__` to refuse one."""
