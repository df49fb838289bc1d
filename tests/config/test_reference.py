"""docs/configuration.md against the tables that are really read."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from ibexd.config.agent import AgentSettings
from ibexd.config.server import DaemonSettings

REFERENCE = (Path(__file__).parents[2] / "docs/configuration.md").read_text()


def tables(kind, path=""):
    """Each table's name, with the fields that are not tables themselves."""
    plain = []
    for field in kind.fields:
        inner = getattr(field.type, "item_type", field.type)
        if isinstance(inner, inspect.StructType):
            yield from tables(inner, f"{path}.{field.name}".lstrip("."))
        else:
            plain.append(field)
    if plain:
        yield path, plain


TABLES = dict(
    each for root in (DaemonSettings, AgentSettings) for each in tables(inspect.type_info(root))
)


@pytest.mark.parametrize("table", TABLES)
def test_every_key_is_documented_with_its_default(table):
    heading = re.escape(f"[{table}]") if table else "Top-level keys"
    section = re.search(rf"(?m)^### .*{heading}.*\n((?:(?!#).*\n)*)", REFERENCE)[1]
    documented = dict(re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|", section))
    assert set(documented) == {field.name for field in TABLES[table]}
    for field in TABLES[table]:
        stated = documented[field.name]
        if field.required or field.default is None:
            assert stated == ("required" if field.required else "unset")
        else:
            default = (
                field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            )
            value = tomllib.loads(f"value = {stated.strip('`')}")["value"]
            assert value == (list(default) if isinstance(default, tuple) else default), field.name
