"""The vocabulary that dialects are declared in, and the walk that applies it to a frame.

A shape mirrors the JSON that it describes. Whatever a shape does not name, or names with another
type than it has, is scanned as whole values, keys included. So a gap in a dialect costs precision
about lanes, and never leaves a string unread.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, field

from ibexd.core.wire.frame import Frame
from ibexd.core.wire.jsontext import KEY, Path

Scope = tuple[Hashable, ...]
"""Which choice, item or block a field belongs to. A lane's key is its scope and its name."""

_WORD = re.compile(r"[a-z][a-z_.-]{0,47}|[A-Z_]{1,48}|[a-z]+(?:[A-Z][a-z]+){1,5}")


class Field(Struct):
    """A field that has a role. `where` is its path, or an offset into the frame's own text."""

    role: Any
    where: Path | int
    scope: Scope
    value: Any


class Known(Struct):
    """What has been seen to hold no match. Events repeat most of their keys and values."""

    keys: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)  # the last under each key


class Reading:
    """What the walk found in one frame."""

    __slots__ = ("fields", "frame", "known", "values")

    def __init__(self, frame: Frame, known: Known) -> None:
        self.frame = frame
        self.known = known
        self.fields: list[Field] = []
        self.values: list[tuple[Path, str]] = []

    def key(self, path: Path, key: str) -> None:
        if key not in self.known.keys:
            self.values.append(((*path, key, KEY), key))

    def position(self, path: Path) -> Hashable:
        """An item's place in its array, counting the items in earlier fragments."""
        step, seams = path[-1], self.frame.seams
        return step + seams.skipped.get(path[:-1], 0) if seams and isinstance(step, int) else step


class Shape:
    """The plainest shape: every string and key inside is a whole value."""

    __slots__ = ()
    is_plain = True  # a string here is only a whole value
    takes_scalars = False

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is str:
            out.values.append((path, value))
        elif type(value) is dict:
            for key, item in value.items():
                out.key(path, key)
                if isinstance(item, str | dict | list):
                    ANY.read(item, (*path, key), scope, out)
        elif type(value) is list and not _SCALARS.issuperset(map(type, value)):
            for index, item in enumerate(value):
                ANY.read(item, (*path, index), scope, out)


ANY = Shape()
_SCALARS = frozenset((int, bool, float, type(None)))


class _Opaque(Shape):
    """A string that no rule may touch: an id, a signature, padding or media."""

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is not str:
            ANY.read(value, path, scope, out)


class _Protocol(Shape):
    """The API's own vocabulary, such as a role or a status, and objects made of it and numbers.

    A broad rule must not rewrite `assistant`. What does not look like such a word is scanned.
    """

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is str:
            if not _WORD.fullmatch(value):
                out.values.append((path, value))
            elif path and type(key := path[-1]) is str and key in _COMMON_KEYS:
                out.known.values[key] = value
        elif type(value) is dict:
            for key, item in value.items():
                if not _WORD.fullmatch(key):
                    out.key(path, key)
                if type(item) not in _SCALARS:
                    self.read(item, (*path, key), scope, out)
        elif type(value) is list:
            for index, item in enumerate(value):
                self.read(item, (*path, index), scope, out)


_COMMON_KEYS = frozenset(("object", "role", "type", "service_tier"))
OPAQUE = _Opaque()
WORD = _Protocol()


class Object(Shape):
    """An object with known keys. `rest` is the shape of the others.

    `scope` names the members that number it, such as `index`. With `by_position`, its place in
    its array does where they are missing. `then` is a role that the object has as a whole.
    """

    __slots__ = ("_by_position", "_rest", "_scope", "_then", "fields")

    def __init__(
        self,
        fields: Mapping[str, Shape],
        *,
        rest: Shape = ANY,
        scope: tuple[str, ...] = (),
        by_position: bool = False,
        then: Shape | None = None,
    ) -> None:
        self.fields = dict(fields)
        self._rest = rest
        self._scope = scope
        self._by_position = by_position
        self._then = then

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is not dict:
            ANY.read(value, path, scope, out)
            return
        for name in self._scope:
            number = value.get(name)
            if type(number) is not int and type(number) is not str:
                number = out.position(path) if self._by_position else 0
            scope = (*scope, number)
        if self._by_position and not self._scope:
            scope = (*scope, out.position(path))

        fields, clean = self.fields, out.known.values
        for key, item in value.items():
            shape = fields.get(key)
            if shape is None:
                shape = self._rest
                if not (shape is WORD and _WORD.fullmatch(key)):
                    out.key(path, key)
            kind = type(item)
            if kind is str:
                if shape is OPAQUE or (shape.is_plain and clean.get(key) == item):
                    continue
            elif (
                kind is not dict and kind is not list and (item is None or not shape.takes_scalars)
            ):
                continue
            shape.read(item, (*path, key), scope, out)
        if self._then:
            out.fields.append(Field(self._then, path, scope, None))


@dataclass(frozen=True, slots=True)
class Each(Shape):
    """An array. `otherwise` is for the field that is sometimes an array and sometimes not."""

    item: Shape
    otherwise: Shape = ANY
    is_plain = False

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is not list:
            self.otherwise.read(value, path, scope, out)
            return
        for index, item in enumerate(value):
            self.item.read(item, (*path, index), scope, out)


@dataclass(frozen=True, slots=True)
class Depends(Shape):
    """An object whose shape depends on what it holds."""

    choose: Callable[[dict[str, Any]], Shape]

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        (self.choose(value) if type(value) is dict else ANY).read(value, path, scope, out)


def by_type(shapes: Mapping[str, Shape], default: Shape) -> Depends:
    def choose(value: dict[str, Any]) -> Shape:
        name = value.get("type")
        return shapes.get(name, default) if type(name) is str else default

    return Depends(choose)


def named(shape: Shape, names: str) -> dict[str, Shape]:
    """Several keys of one shape."""
    return dict.fromkeys(names.split(), shape)
