from typing import Any, NamedTuple


class DocumentPlugin(NamedTuple):
    name: str
    create: Any
    critical: bool = True
