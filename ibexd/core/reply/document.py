"""Document stages: plug-ins that rewrite a whole reply, after the guard and before the client.

A stage sees texts, not JSON. What it changes goes through the same edits as a redaction, so copies,
offsets and signatures follow, and every other byte stays.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple, Protocol, Unpack

from ibexd.core.text.edits import Edit, Edits
from ibexd.core.text.lane import Inspection, Lane, Traits
from ibexd.core.text.plugins import stage_failure
from ibexd.core.text.policy import Policy
from ibexd.errors import Blocked

_WORDS = re.compile(r"\s+|\w+|.", re.DOTALL)
_MOST_WORDS_COMPARED = 4000  # the comparison is quadratic at worst


@dataclass(slots=True)
class Text:
    """One text of the reply. Assign to `value` to change it."""

    lane: str
    value: str
    is_tool_call: bool = False
    is_json: bool = False  # then the new value must be JSON too


@dataclass(frozen=True, slots=True)
class Reply:
    api: str
    model: str
    texts: Sequence[Text]


class DocumentStage(Protocol):
    def rewrite(self, reply: Reply) -> None:
        """Change `reply.texts` in place, or raise `Blocked(name)` to refuse the reply."""


class DocumentPlugin(NamedTuple):
    """A document stage as an agent names it. `create` is called once for each reply."""

    name: str
    create: Callable[[], DocumentStage]
    critical: bool = True


class _Draft(Lane):
    """A lane that only gathers its text, and settles when it is told its edits."""

    def __init__(self, name: str, traits: Traits) -> None:
        self.name = name
        self.traits = traits
        self.length = self.settled = 0
        self.edits, self.masks = Edits(), Edits()
        self.parts: list[str] = []

    def feed(self, delta: str) -> None:
        self.length += len(delta)
        self.parts.append(delta)

    def end(self) -> None:
        pass


class Revision(Inspection):
    """Takes a guard's place of inspection: gathers every lane, then lets the stages decide."""

    def __init__(self) -> None:
        super().__init__(Policy(packs=()))
        self._drafts: list[_Draft] = []

    def suspects(self, text: str, context: str = "") -> bool:
        return True

    def lane(self, name: str, **traits: Unpack[Traits]) -> Lane:
        if name.partition(".")[0] == "name":  # a tool's name is protocol, not text
            return super().lane(name)
        self._drafts.append(_Draft(name, traits))
        return self._drafts[-1]

    def revise(self, plugins: Sequence[DocumentPlugin], api: str, model: str) -> Sequence[Text]:
        """Run the stages in order, settle every lane, and return the texts as they now are."""
        copies: dict[Hashable, list[_Draft]] = {}
        for draft in self._drafts:
            draft.settled = draft.length
            if draft.length:
                copies.setdefault((draft.traits["identity"], "".join(draft.parts)), []).append(
                    draft
                )
        originals = [
            Text(d.name, "".join(d.parts), d.traits["tool"] is not None, d.traits["is_json"])
            for d, *_ in copies.values()
        ]
        texts: Sequence[Text] = originals
        for plugin in plugins:
            texts = self._run(plugin, Reply(api, model, tuple(map(replace, texts)))) or texts
        for drafts, before, after in zip(copies.values(), originals, texts, strict=True):
            edits = list(_differences(before.value, after.value))
            for draft in drafts:
                draft.edits += edits
        return texts

    def _run(self, plugin: DocumentPlugin, reply: Reply) -> Sequence[Text] | None:
        before = [text.value for text in reply.texts]
        try:
            plugin.create().rewrite(reply)
            for text, old in zip(reply.texts, before, strict=True):
                if not isinstance(text.value, str):
                    raise TypeError
                if text.is_json and text.value != old:
                    json.loads(text.value)
        except Blocked:
            raise
        except Exception as error:
            if plugin.critical:
                raise stage_failure(plugin.name, error) from None
            self.skipped_stages.add(plugin.name)
            return None
        return reply.texts


def _differences(before: str, after: str) -> Iterator[Edit]:
    """Edits as small as is cheap to find, so that citations between them keep their words."""
    if before == after:
        return
    old, new = _WORDS.findall(before), _WORDS.findall(after)
    if len(old) > _MOST_WORDS_COMPARED:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    at = [0, *accumulate(map(len, old))]
    edits = Edits()
    for kind, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            start, end, text = at[first], at[last], "".join(new[new_first:new_last])
            # An edit needs a character to stand on, to belong to one piece of the lane.
            if start == end == len(before):
                start, text = start - 1, before[-1] + text
            elif start == end:
                end, text = end + 1, text + before[start]
            if edits and edits[-1].end > start:  # both stand on the last character
                text = edits[-1].text + text[1:]
                start = edits.pop().start
            edits.append(Edit(start, end, text))
    yield from edits
