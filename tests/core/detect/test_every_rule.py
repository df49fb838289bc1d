"""Every built-in rule's own hits and near misses, through the streaming engine."""

from random import Random

import pytest

from ibexd import Policy, Redactor
from ibexd.core.detect.packs import PACKS
from ibexd.core.detect.packs.examples import entries, example, hit, miss
from tests.support.strategies import random_cut

EVERYTHING = Redactor(Policy(packs=PACKS))
SECRETS_ALONE = Redactor(Policy(packs=["secrets"]))
FILLER = "Nothing to see.\n" * 7000
SURROUNDINGS = [
    ("", ""),
    ("Here it is: ", " and that is all."),
    ("这是", "，请保存。"),
    ("**", "**"),
    ("`", "`\n"),
    ('"one\\n', '\\ntwo"'),
    ("(", ")."),
    ("\x1b[1;32m\x1b[K", "\x1b[0m"),
]


def each(found):
    return pytest.mark.parametrize("entry", found, ids=lambda entry: entry.name)


def streamed(redactor, text, rng):
    return "".join(redactor.stream(random_cut(text, rng, rng.choice([1, 4, 40]))))


@each(entries())
def test_a_hit_is_replaced_whole_and_nothing_else_is(entry):
    rng = Random(entry.description)
    for template in entry.hits:
        for left, right in SURROUNDINGS:
            before, value, after = hit(entry, template, rng)
            if before:
                left = left.replace("\\n", " ")  # a keyword is a word of its own
            expected = f"{left}{before}[REDACTED:{entry.name}]{after}{right}"
            assert streamed(EVERYTHING, left + before + value + after + right, rng) == expected
            assert EVERYTHING.redact(expected) == expected


@each(entries())
def test_a_near_miss_is_left_alone(entry):
    rng = Random(entry.description)
    assert entry.misses
    for template in entry.misses:
        for ending in ("", "\n"):
            text = miss(entry, template, rng) + ending
            assert streamed(EVERYTHING, text, rng) == text


@each([entry for entry in entries() if entry.without_holding_words])
def test_a_late_marker_hides_the_secret_part_with_secrets_alone(entry):
    rng = Random(entry.description)
    for template in entry.hits:
        value = hit(entry, template, rng).value
        shown, _, rest = streamed(SECRETS_ALONE, f"{value} ok", rng).partition("[REDACTED:")
        assert len(shown) < len(value) / 3
        assert rest == f"{entry.name}] ok"


@pytest.mark.parametrize(
    "code", [r"\033[32m", r"\u001b[1m", r"\e[m", "\x1b[38:5:1m", "\x1b(B", "a\x1b[2J", "\x1b[?25h"]
)
@pytest.mark.parametrize("name", ["aws-access-key", "github-token", "card"])
def test_a_terminal_code_is_a_boundary_also_when_written_out(name, code):
    assert EVERYTHING.redact(code + example(name)) == f"{code}[REDACTED:{name}]"


@each(entries())
def test_a_hit_is_found_deep_in_a_long_text(entry):
    before, value, after = hit(entry, entry.hits[0], Random(entry.description))
    text = f"{FILLER}{before}{value}{after}"
    redacted = f"{FILLER}{before}[REDACTED:{entry.name}]{after}"
    assert EVERYTHING.policy.suspects(text)
    assert "".join(EVERYTHING.stream([text, f"\n{text}"])) == f"{redacted}\n{redacted}"


def test_examples_are_fresh_unless_seeded():
    assert example("github-token") != example("github-token")
    assert example("card", Random(1)) == example("card", Random(1))
    with pytest.raises(LookupError, match="no built-in rule 'nope'"):
        example("nope")
