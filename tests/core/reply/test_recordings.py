"""Real replies pass byte for byte, and a phrase of their own is caught in every field."""

import gzip
import random
import re
import zlib
from collections import defaultdict

import brotli
import pytest

from ibexd import Policy
from ibexd.core.wire.compression import zstd
from tests.support.apis import events_of, strings_of
from tests.support.guarding import Guarding, guarded
from tests.support.recordings import each_recording
from tests.support.strategies import random_cut

ENCODINGS = {
    "": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda body: brotli.compress(body, quality=4),
    "zstd": zstd.compress,
}


def through(recording, policy, rng, encoding=""):
    chunks = random_cut(ENCODINGS[encoding](recording.body), rng, rng.choice([7, 200, 5000]))
    where = recording.path, recording.content_type
    return guarded(chunks, policy, *where, status=recording.status, encoding=encoding)


def joined_fields(events):
    """The strings at each place in the events, joined as a client might join them."""
    fields = defaultdict(str)

    def visit(value, place):
        if isinstance(value, dict):
            index = [value[key] for key in ("index", "output_index") if key in value]
            for key, item in value.items():
                visit(item, (*place, *index, key))
        elif isinstance(value, list) and value and all(type(item) is int for item in value):
            fields[place] += bytes(item % 256 for item in value).decode(errors="replace")
        elif isinstance(value, list):
            for item in value:
                visit(item, place)
        elif isinstance(value, str):
            fields[place] += value

    visit(events, ())
    return fields


@each_recording()
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_passes_byte_for_byte(recording, encoding):
    rng = random.Random(recording.name + encoding)
    assert through(recording, Policy(), rng, encoding) == recording.body


@each_recording()
def test_passes_byte_for_byte_through_a_fixed_window(recording):
    policy = Policy(quarantine=["no such phrase"])
    assert through(recording, policy, random.Random(0)) == recording.body


@each_recording(lambda recording: "safety-blocked" not in recording.name)
def test_a_phrase_of_its_own_text_is_in_no_field(recording):
    rng = random.Random(recording.name)
    where = recording.path, recording.content_type
    texts = Guarding(Policy(), *where, status=recording.status).run([recording.body]).logged
    text = "\n".join(texts.values())
    phrases = re.findall(r"[^\W_]+ [^\W_]+ ?[^\W_]*", text) or re.findall(r"[^\W_]+", text)
    before = events_of(recording.body)
    for phrase in rng.sample(phrases, min(4, len(phrases))):
        policy = Policy(packs=[], rules={"own": re.escape(phrase)}, tool_calls="redact")
        sent = through(recording, policy, rng)
        events = events_of(sent)
        assert len(events) == len(before)
        assert b"[REDACTED:own]" in sent
        if " " in phrase and len(phrase) > 5:  # a shorter one may stand in an id by chance
            assert not [text for text in strings_of(events) if phrase in text]
            assert not [place for place, text in joined_fields(events).items() if phrase in text]
