"""Reading configuration files, with errors that name the file, the key and the likely fix."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ibexd.config.agent import AgentSettings
from ibexd.config.server import DaemonSettings
from ibexd.config.table import Table
from ibexd.errors import ConfigError

T = TypeVar("T", bound=Table)

_PROBLEM = re.compile(r"(?P<what>.*?)(?: - at `\$\.?(?P<where>.*)`)?", re.DOTALL)
_FILES = {"ibexd.toml": DaemonSettings, "agents/NAME.toml": AgentSettings}


@contextmanager
def blaming(source: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    except ValueError:
        raise ConfigError(f"{str(path)!r} is not a file name") from None
    if "\0" in text:
        raise ConfigError(f"{path}: this is not UTF-8 text; save it as UTF-8")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}{_syntax_hint(str(error), text)}") from None
    except RecursionError:
        raise ConfigError(f"{path}: values are nested too deeply") from None


def _syntax_hint(problem: str, text: str) -> str:
    if "'\\'" in problem:
        return "; put a pattern or a Windows path in 'single quotes'"
    # Text pasted from a web page or a chat brings characters that only look like TOML's.
    if place := re.search(r"at line (\d+), column (\d+)", problem):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not found.isascii():
            return f"; the character there is U+{ord(found):04X} {unicodedata.name(found, '')}"
    return ""


def read_key(
    folder: Path, *, env: str | None = None, file: str | None = None, credential: str | None = None
) -> str | None:
    """A credential from the one source that is named. Files are relative to `folder`."""
    if env is not None:
        key, source = os.environ.get(env, ""), f"api_key_env: the environment variable {env}"
    elif file is not None:
        with blaming("api_key_file"):
            key, source = read_text(folder / file), f"api_key_file: {folder / file}"
    elif credential is not None:
        source = f"api_key_credential: the systemd credential '{credential}'"
        store = os.environ.get("CREDENTIALS_DIRECTORY")
        with blaming(source):
            key = read_text(Path(store, credential)) if store else ""
    else:
        return None
    key = key.strip()
    if not key:
        raise ConfigError(f"{source} is missing or empty")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{source} must hold one line of plain ASCII")
    return key


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(valid)
    if close := difflib.get_close_matches(name, names, n=1, cutoff=0.5):
        return f"did you mean '{close[0]}'?"
    return f"the choices are {', '.join(names[:30])}"


def convert(data: dict[str, Any], table: type[T], source: object) -> T:
    """Check parsed TOML against its table. `source` names where it came from."""
    try:
        return msgspec.convert(data, table)
    except msgspec.ValidationError as error:
        problem = _PROBLEM.fullmatch(str(error))
        assert problem is not None
        where = problem["where"] or ""
        what = _explain(problem["what"], inspect.type_info(table), where)
        where = _with_map_key(where, data, inspect.type_info(table))
        raise ConfigError(f"{source}: {where}{': ' * bool(where)}{what}") from None


def _explain(what: str, root: inspect.Type, where: str) -> str:
    expected = _type_at(root, where)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", what, re.DOTALL):
        assert isinstance(expected, inspect.StructType)
        if homes := [home for home, name in _keys(root) if name == unknown[1]]:
            home = f"under [{homes[0]}]" if homes[0] else "at the top, before any [table]"
            return f"unknown key {unknown[1]!r}; it belongs {home}"
        for name, table in _FILES.items() if not where else ():
            if unknown[1] in table.__struct_fields__:
                return f"unknown key {unknown[1]!r}; it belongs in {name}"
        return f"unknown key {unknown[1]!r}; {nearest(unknown[1], _names(expected))}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", what):
        return f"the key '{missing[1]}' is missing"
    if isinstance(expected, inspect.LiteralType) and (value := re.search(r"value (.*)", what)):
        return f"unknown value {value[1]}; {nearest(value[1][1:-1], map(str, expected.values))}"
    what = what.replace(" | null", "").replace("`object`", "`table`")
    holds_tables = isinstance(getattr(expected, "item_type", None), inspect.StructType)
    if holds_tables and what.endswith("got `table`"):
        what += f"; write [[{where}]], with two brackets"
    elif what == "Expected `str`, got `table`":
        what += "; put a name with a dot in quotes"
    return what.replace("Expected", "expected")


def _with_map_key(where: str, data: Any, root: inspect.Type) -> str:
    """For a bad value in a table of free names, msgspec leaves the name out."""
    path = where.removesuffix("[...]")
    if path == where:
        return where
    for step in path.split("."):
        data = data[step]
    expected = _type_at(root, where)
    valid = expected.values if isinstance(expected, inspect.LiteralType) else None
    for name, value in data.items():
        if not (isinstance(value, str) and value and (valid is None or value in valid)):
            return f"{path}.{name if name.isprintable() else repr(name)}"
    return where


def _names(table: inspect.StructType) -> list[str]:
    return [field.name for field in table.fields]


def _keys(kind: inspect.Type, path: str = "") -> Iterable[tuple[str, str]]:
    """(table, key) of every key under plain tables."""
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield path, field.name
            yield from _keys(field.type, f"{path}.{field.name}".lstrip("."))


def _type_at(kind: inspect.Type, where: str) -> inspect.Type:
    for step in re.findall(r"\[[^\]]*\]|\w+", where):
        if isinstance(kind, inspect.StructType):
            kind = kind.fields[_names(kind).index(step)].type
        else:
            kind = getattr(kind, "item_type", None) or getattr(kind, "value_type", kind)
        if isinstance(kind, inspect.UnionType):
            kind = next(part for part in kind.types if not isinstance(part, inspect.NoneType))
    return kind
