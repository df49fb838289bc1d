"""Imports run one way, towards the synchronous core."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "ibexd"
LAYERS = [
    "errors",
    "core.limits",
    "core.detect",
    "core.text",
    "core.wire",
    "core.dialects",
    "core.reply",
    "core.request",
    "config",
    "log",
    "telemetry",
    "review",
    "proxy",
    "admin",
    "service",
    "demo",
    "cli",
]


def imports(layer):
    home = PACKAGE.joinpath(*layer.split("."))
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    forbidden = [f"ibexd.{above}." for above in LAYERS[LAYERS.index(layer) + 1 :]]
    if layer.startswith("core"):
        forbidden += ["trio.", "httpx.", "hypercorn."]
    assert [name for name in imports(layer) if f"{name}.".startswith(tuple(forbidden))] == []
