import asyncio
import subprocess
import sys
import time
from itertools import chain, repeat

import pytest
import trio

from ibexd import Blocked, ConfigError, Match, Plugin, Policy, Redactor, Span, StageFailed, redact
from ibexd.core.detect.syntax import PatternError
from tests.support.credentials import example

DELTAS = ["write to an", "n@examp", "le.com now"]
REDACTED = "write to [REDACTED:email] now"


def test_feed_returns_what_is_settled():
    redactor = Redactor()
    assert [*map(redactor.feed, DELTAS), redactor.flush()] == [
        "write to ",
        "",
        "[REDACTED:email] ",
        "now",
    ]
    assert redactor.feed("and again ") == "and again "


def test_an_iterator_that_raises_drops_the_undecided():
    def broken():
        yield from DELTAS[:2]
        raise OSError

    seen = []
    with pytest.raises(OSError):  # noqa: PT011
        seen.extend(Redactor().stream(broken()))
    assert seen == ["write to "]


@pytest.mark.parametrize(
    "run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"]
)
def test_async_iterators_work_under_either_loop(run):
    async def deltas():
        for delta in ("x " * 100_000, *DELTAS):
            yield delta

    async def main():
        return "".join([text async for text in Redactor().astream(deltas())])

    assert run(main) == "x " * 100_000 + REDACTED


def test_the_library_imports_no_trio():
    code = "import sys, ibexd; ibexd.redact('x'); ibexd.Reply; sys.exit('trio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_spans_are_merged_and_counted_in_code_points():
    spans = []
    redactor = Redactor(packs=[], rules={"a": "ab+", "b": "bc"}, on_match=spans.append)
    assert "".join(redactor.stream("😀 abbbc ab")) == "😀 [REDACTED:a] [REDACTED:a]"
    assert spans == [Span("a", 2, 7), Span("a", 8, 10)]


def test_after_a_block_nothing_more_comes_out():
    redactor = Redactor(action="block")
    for _ in range(2):
        with pytest.raises(Blocked, match="email") as caught:
            redactor.feed("to ann@example.com now ")
    assert "ann" not in str(caught.value)


def test_actions_go_by_rule_then_pack_then_policy():
    key, card = example("github-token"), "4242424242424242"
    text = f"{key} {card} ann@example.com"
    actions = {"pii": "redact", "contact": "redact", "email": "flag"}
    assert redact(text, action="flag", actions=actions) == f"{key} [REDACTED:card] ann@example.com"


def test_allow_exempts_a_value_and_not_what_contains_it():
    redactor = Redactor(allow=["Support@corp.example"], rules={"id": "id-[0-9]+"})
    text = "support@corp.example xsupport@corp.example"
    assert "".join(redactor.stream(text)) == "support@corp.example [REDACTED:email]"
    redactor = Redactor(allow=["id-12"], rules={"id": "id-[0-9]+"})
    assert "".join(redactor.stream("id-12 id-123")) == "id-12 [REDACTED:id]"


@pytest.mark.parametrize(
    "written",
    [
        "Project Nightjar",
        "PROJECT \r\n\t nightjar",
        "Ｐroject\u00a0Night\u200bjar",
        "STRAßE",
        "café",
    ],
)
def test_quarantine_is_blind_to_case_spacing_and_disguise(written):
    redactor = Redactor(quarantine=["project  nightjar\r", "", "Strasse", "CAFE\u0301"])
    assert "".join(redactor.stream(f"<{written}> ")) == "<[REDACTED:quarantine]> "


def test_quarantine_holds_the_same_whatever_the_text():
    def held(text):
        redactor = Redactor(packs=[], quarantine=["nightjar"])
        return len(text) - len(redactor.feed(text))

    assert held("x" * 100 + "night") == held("x" * 100 + "other") == 64


def test_the_window_grows_to_the_longest_quarantined_string():
    assert Policy(quarantine=["x" * 100]).window == 100
    with pytest.raises(ConfigError, match="holdback_runes"):
        Policy(quarantine=["x" * 100], holdback_runes=99)


def test_the_providers_key_is_redacted_whatever_the_packs_and_action():
    key = "sk-" + "a1B2" * 6
    redactor = Redactor(packs=[], action="flag", provider_keys=[key], allow=[key])
    assert "".join(redactor.stream(f"sk-{key}, {key[:12]}")) == (
        "sk-[REDACTED:provider-key], [REDACTED:provider-key]"
    )
    wrong = key[:8] + "zz"
    assert redactor.feed(key[:10]) == redactor.redact("") == ""
    assert Redactor(redactor.policy).feed(wrong) == ""  # the wait says nothing about a guess


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("(a", "bad syntax"),
        (r"\p{Nonsense}", "bad syntax"),
        ("[[:alpha:]]", "ambiguous"),
        ("a*", "empty string"),
        (r"\b", "empty string"),
        (r"(a)\1", "cannot be streamed"),
        ("(?<=a+)b", "cannot be streamed"),
        ("(?<=a(?=bc))b", "cannot be streamed"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(pattern, reason):
    with pytest.raises(PatternError, match=reason):
        Policy(rules={"r": pattern})


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\p{Han}{2}", "秘密"),
        ("密码：[0-9]+", "密码：123"),
        ("(?i)straße", "STRAßE"),
        ("👩\u200d💻", "👩\u200d💻"),
    ],
)
def test_custom_rules_work_in_any_script(pattern, text):
    redactor = Redactor(packs=[], rules={"r": pattern})
    assert "".join(redactor.stream(f"<{text}>")) == "<[REDACTED:r]>"


def test_a_rule_that_runs_away_fails_closed():
    with pytest.raises(StageFailed, match="'slow' took too long"):
        redact("a" * 60 + "b", packs=[], rules={"slow": r"(?:a|aa|a{1,3}a?){1,60}(?<!a)b"})


class Shout:
    """Finds runs of `!`, and fails on `?`."""

    def __init__(self):
        self.length = 0

    def feed(self, delta):
        if "?" in delta:
            raise KeyError(delta)
        start, self.length = self.length, self.length + len(delta)
        found = [start + at for at, char in enumerate(delta) if char == "!"]
        return self.length, [Match(at, at + 1, "shout", replacement=".") for at in found]

    def flush(self):
        return self.length, []


def test_a_plug_in_stage_edits_beside_the_built_in_ones():
    text = "Hi! ann@example.com!"
    assert redact(text, plugins=[Plugin("shout", Shout)]) == "Hi. [REDACTED:email]."


def test_a_critical_stage_fails_closed_without_quoting_the_text():
    with pytest.raises(StageFailed, match=r"^the stage 'shout' failed with KeyError$"):
        redact("private?", plugins=[Plugin("shout", Shout)])


def test_another_stage_is_skipped_and_the_rules_still_apply():
    redactor = Redactor(plugins=[Plugin("shout", Shout, critical=False)])
    deltas = ["a! ", "b? ", "c! ann@example.com"]
    assert "".join(redactor.stream(deltas)) == "a. b? c! [REDACTED:email]"


@pytest.mark.parametrize("answer", [None, (99, []), (0, [Match(0, 99, "r")]), (0, ["x"])])
def test_a_stage_that_answers_nonsense_has_failed(answer):
    stage = type("Odd", (), {"feed": lambda *_: answer, "flush": lambda *_: answer})
    with pytest.raises(StageFailed):
        redact("text", plugins=[Plugin("odd", stage)])


def test_a_pause_of_the_process_is_not_blamed_on_a_rule(monkeypatch):
    readings = chain([0.0], repeat(0.4))  # as when the collector runs in the middle of a scan
    monkeypatch.setattr(time, "thread_time", lambda: next(readings))
    redactor = Redactor(packs=[], rules={"t": "T[0-9]"})
    assert "".join(redactor.stream(["T1 T2 ", "T3"])) == "[REDACTED:t] [REDACTED:t] [REDACTED:t]"
