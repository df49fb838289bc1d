"""The roles that a dialect can give a field. What is done about each is the guard's business."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ibexd.core.dialects.shape import ANY, WORD, Field, Object, Reading, Scope, Shape, named
from ibexd.core.wire.jsontext import Path


class Role(Shape):
    """A field that the guard acts on."""

    __slots__ = ()
    is_plain = False

    def accepts(self, value: Any) -> bool:
        return type(value) is str

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if self.accepts(value):
            out.fields.append(Field(self, path, scope, value))
        else:
            ANY.read(value, path, scope, out)


@dataclass(frozen=True, slots=True)
class Text(Role):
    """Text of the lane `name`: a delta, the whole of it, or all of it so far."""

    name: str
    form: Literal["delta", "whole", "cumulative"] = "delta"
    _: KW_ONLY
    tool: bool = False
    json: bool = False  # JSON text, or an object, which is read as its source text
    closes: bool = False  # no more deltas follow
    unscoped: bool = False  # one lane for all scopes
    is_turn: bool = True  # text here means that the choice has moved on from its other lanes
    signed: str = ""  # the kind of text, if a later signature may bind it
    is_part: bool = True  # the client keeps it apart from the text before, as a block or a part
    spells: "Tokens | None" = None  # the token copy that this text was read from
    is_logged: bool = True
    is_cited: bool = False  # later fields point into it by UTF-8 bytes
    is_named_by_scope: bool = False  # the scope ends in the JSON path that it stands under

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is str:
            out.fields.append(Field(self, path, scope, value))
        elif self.tool:
            if value:
                whole = Text(self.name, "whole", tool=True, json=True, signed=self.signed)
                out.fields.append(Field(whole, path, scope, SOURCE))
        else:
            ANY.read(value, path, scope, out)


SOURCE = object()
"""Stands for a value's source text, until that has been looked up."""


def arguments(form: Literal["delta", "whole"], name: str = "arguments") -> Text:
    return Text(name, form, tool=True, json=True, signed="arguments")


class _UnknownDelta(Shape):
    """SDKs concatenate every string in a delta, so each is a lane of its own."""

    is_plain = False
    _text = Text("other", is_turn=False)

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        scope = (*scope, path[-1])
        if type(value) is str:
            out.fields.append(Field(self._text, path, scope, value))
        elif type(value) is list:
            for index, item in enumerate(value):
                indexed = type(item) is dict and "index" in item
                (_UNKNOWN_ITEM if indexed else ANY).read(item, (*path, index), scope, out)
        else:
            _UNKNOWN_OBJECT.read(value, path, scope, out)


UNKNOWN_DELTA = _UnknownDelta()
_UNKNOWN_OBJECT = Object({"type": WORD}, rest=UNKNOWN_DELTA)
_UNKNOWN_ITEM = Object({"type": WORD, "index": ANY}, rest=UNKNOWN_DELTA, scope=("index",))


@dataclass(frozen=True, slots=True)
class Tokens(Role):
    """The scope's text again, as tokens or their ids. It becomes `empty` if that text is edited."""

    empty: str
    form: Literal["delta", "whole"] = "delta"

    def accepts(self, value: Any) -> bool:
        return type(value) is not str

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if value:
            Role.read(self, value, path, scope, out)


@dataclass(frozen=True, slots=True)
class Offset(Role):
    """A position in the lane `lane`, which moves when text before it is edited."""

    lane: str
    side: Literal["start", "end"]
    unit: Literal["runes", "bytes"] = "runes"
    takes_scalars = True

    def accepts(self, value: Any) -> bool:
        return type(value) is int


@dataclass(frozen=True, slots=True)
class Quote(Role):
    """An object that repeats a stretch of the lane `lane`, with its offsets in UTF-8 bytes."""

    lane: str

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if type(value) is dict:
            out.fields.append(Field(self, path, scope, value))
        _QUOTE_KEYS.read(value, path, scope, out)


_QUOTE_KEYS = Object(dict.fromkeys(("text", "startIndex", "endIndex", "partIndex"), ANY))


@dataclass(frozen=True, slots=True)
class Signature(Role):
    """Binds the text before it, of these kinds. The client sends it back on its next turn."""

    covers: frozenset[str] = frozenset(("text", "thinking", "arguments"))


@dataclass(frozen=True, slots=True)
class Note(Role):
    """A string that is a whole value, and that the guard also takes note of."""

    what: Literal["model", "other model", "tool name", "link"]

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        Role.read(self, value, path, scope, out)
        if (
            type(value) is str
            and self.what != "tool name"
            and out.known.values.get(str(path[-1])) != value
        ):
            out.values.append((path, value))


@dataclass(frozen=True, slots=True)
class Count(Role):
    what: Literal["input", "output"]
    takes_scalars = True

    def accepts(self, value: Any) -> bool:
        return type(value) is int


@dataclass(frozen=True, slots=True)
class Mark(Role):
    """A field whose presence says how the reply is going. `inside` is the shape of its value."""

    what: Literal[
        "begins", "finishes", "closes", "interrupts", "separates", "terminal", "keep-alive"
    ]
    inside: Shape = WORD
    unset: str = ""  # a value that says as little as none
    takes_scalars = True

    def read(self, value: Any, path: Path, scope: Scope, out: Reading) -> None:
        if value and value != self.unset:
            out.fields.append(Field(self, path, scope, None))
        self.inside.read(value, path, scope, out)


MODEL = Note("model")
OTHER_MODEL = Note("other model")
TOOL_NAME = Note("tool name")
FINISH = Mark("finishes")
TERMINAL = Mark("terminal")


def usage(input_key: str, output_key: str, **more: Shape) -> Object:
    return Object({input_key: Count("input"), output_key: Count("output"), **more}, rest=WORD)


ERROR_TEXT = Text("error", "whole", is_turn=False)
ERROR = Mark("terminal", Object({"message": ERROR_TEXT, **named(WORD, "type status")}))
