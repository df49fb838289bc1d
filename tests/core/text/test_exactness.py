"""However a text is cut, streaming gives what the oracle gives for the whole of it."""

import random

import regex
from hypothesis import example, given
from hypothesis import strategies as st

from ibexd import Policy, Redactor
from tests.support import oracle
from tests.support.strategies import patterns, random_cut, rule_sets, unless_it_runs_away


def random_texts(rng, count=20):
    for _ in range(count):
        # The long ones take the path that skips ahead with the prefilter.
        yield "".join(rng.choices("aab1 é\n", k=rng.choice([3, 12, 30, 300])))


@given(rule_sets, st.integers(), st.sampled_from([{}, {"holdback": "fixed", "holdback_runes": 5}]))
@example({"r": r"(?:\w\w){1,3}"}, 0, {})  # `regex` alone takes a repeated group for finished
@example({"r": r"a[\s\S]*?1"}, 0, {})
@example({"short": "ab", "long": r"ab1\w+", "inner": "b1"}, 0, {})
@unless_it_runs_away()
def test_what_is_sent_is_always_a_prefix_of_the_whole_redaction(rules, seed, window):
    rng = random.Random(seed)
    redactor = Redactor(Policy(packs=[], rules=rules, **window))
    for text in random_texts(rng):
        expected = oracle.redacted(text, rules)
        sent = ""
        for delta in random_cut(text, rng, rng.choice([1, 4, 200])):
            sent += redactor.feed(delta)
            assert expected.startswith(sent)
        assert sent + redactor.flush() == expected


@given(patterns, st.integers())
@unless_it_runs_away()
def test_the_prefilter_never_clears_a_text_that_matches(pattern, seed):
    policy = Policy(packs=[], rules={"r": pattern})
    for text in random_texts(random.Random(seed)):
        if regex.search(pattern, text, timeout=1):
            assert policy.suspects(text)
            assert policy.suspects(f"ab\0{text}\0ab")


@given(rule_sets, st.integers())
@unless_it_runs_away()
def test_invisible_and_full_width_characters_change_no_verdict(rules, seed):
    rng = random.Random(seed)
    redactor = Redactor(packs=[], rules=rules)
    plain = str.maketrans({"ａ": "a", "\u200b": None})
    for text in random_texts(rng, 10):
        disguised = "".join(
            rng.choice(["", "", "\u200b"]) + (rng.choice("aａ") if char == "a" else char)
            for char in text
        )
        whole = redactor.redact(disguised)
        assert whole.translate(plain) == oracle.redacted(text, rules)
        assert "".join(redactor.stream(random_cut(disguised, rng, 3))) == whole


COLOURS = ["", "", "\x1b[m", "\x1b[01;31m", "\x1b[K"]


@given(rule_sets, st.integers())
@unless_it_runs_away()
def test_colour_codes_change_no_verdict(rules, seed):
    rng = random.Random(seed)
    plain = regex.compile(r"\x1b\[[0-9;]*[mK]")
    for redactor in (Redactor(packs=[], rules=rules), Redactor(packs=[], quarantine=["a b1"])):
        for text in random_texts(rng, 5):
            coloured = "".join(char + rng.choice(COLOURS) for char in text)
            whole = redactor.redact(coloured)
            assert plain.sub("", whole) == redactor.redact(text)
            assert "".join(redactor.stream(random_cut(coloured, rng, 3))) == whole


def test_a_rule_that_names_the_escape_character_sees_it():
    assert Redactor(rules={"red": r"\x1b\[31m"}).redact("a\x1b[31mb") == "a[REDACTED:red]b"


lookbehinds = st.lists(
    st.builds(
        "(?:{}){}".format,
        st.sampled_from(["a", "ab", "ab1", "[ab]", ".", r"\w", "a|b1"]),
        st.sampled_from(["", "", "?", "{2}", "{1,5}", "{0,4}?", "{1,3}+"]),
    ),
    min_size=1,
    max_size=3,
).map("".join)


@given(st.builds("a?(?<{}{})[ab]".format, st.sampled_from("=!"), lookbehinds), st.integers())
@example("b(?<!ab1.{1,5})a", 0)  # `regex` alone takes the start of the text for running out
@unless_it_runs_away()
def test_what_is_decided_does_not_wait(pattern, seed):
    policy = Policy(packs=[], rules={"r": pattern})
    for text in random_texts(random.Random(seed)):
        assert Redactor(policy).feed(text + "~") == oracle.redacted(text + "~", {"r": pattern})


@given(lookbehinds, st.sampled_from(["", r"[\s\S]{0,14}", r"(?:1|\s{1,9})", "(?<=b1|a)"]), patterns)
@unless_it_runs_away()
def test_a_rule_that_a_keyword_leads_is_exact(keyword, gap, value):
    rules, rng = {"r": f"(?<={keyword}{gap})(?:{value})"}, random.Random(keyword)
    redactor = Redactor(packs=[], rules=rules)
    for text in random_texts(rng, 10):
        expected = oracle.redacted(text, rules)
        assert "".join(redactor.stream(random_cut(text, rng, rng.choice([1, 4, 400])))) == expected
        assert redactor.policy.suspects(text) or expected == text
