"""What waits, what ends a lane, and how a reply ends."""

import pytest

from ibexd import Policy
from ibexd.core.limits import Limits
from ibexd.errors import Blocked, Incomplete, Overflow, Unreadable
from tests.support import apis
from tests.support.apis import APIS, DONE, chat_stream, chat_text, chunk, data, events_of
from tests.support.credentials import example
from tests.support.guarding import Guarding, guarded, only

TICKET = only(ticket=r"SECRET\d{4}")
KEY = example("aws-access-key")


def say(text, **more):
    return chunk({"content": text}, **more)


def test_only_the_undecided_waits():
    run = Guarding(TICKET)
    assert run.feed(say("plain ")) == say("plain ")
    assert run.feed(say("SEC")) == b""
    assert run.feed(say("OND")) == say("SEC") + say("OND")


def test_the_first_event_gets_the_placeholder_and_the_others_lose_their_part():
    sent = Guarding(TICKET).feed(say("a SEC"), say("RET1"), say("234 b"))
    assert sent == say("a [REDACTED:ticket]") + say("") + say(" b")


def test_a_fixed_window_holds_whatever_the_text():
    run = Guarding(Policy(packs=[], holdback="fixed", holdback_runes=5))
    assert run.feed(say("abc"), say("defg")) == b""
    assert run.feed(say("h")) == say("abc")


def test_a_growing_match_is_suppressed_as_it_arrives():
    run = Guarding(only(long=r"tok_[a-z]{4,}"))
    assert run.feed(say("tok_abcd")) == say("[REDACTED:long]")
    for _ in range(100):
        assert run.feed(say("x" * 500)) == say("")
        assert run.guard.undecided_runes == 0


def test_a_key_block_of_any_length_never_piles_up():
    block = example("private-key").splitlines(keepends=True)
    body = [line for line in block[1:-2] if len(line) > 60] * 200
    run = Guarding()
    for line in (block[0], *body, block[-1], "\nThat was it. "):
        run.feed(say(line))
        assert run.guard.undecided_runes < 1000
    assert chat_text(events_of(run.sent)) == "[REDACTED:private-key]\nThat was it. "


@pytest.mark.parametrize(
    "ending",
    [chunk({}, finish="length"), DONE, data({"error": {"message": "overloaded"}})],
    ids=["token limit", "terminal event", "error event"],
)
def test_a_secret_cut_short_is_still_a_secret(ending):
    sent = guarded([say(KEY[:7]), say(KEY[7:13]), ending])
    assert sent == say("[REDACTED:aws-access-key]") + say("") + ending


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_body_that_just_stops_is_broken_and_releases_nothing_undecided(api):
    chunks = api.stream(["safe. ", "SECRET12"])
    stop = next(index for index, piece in enumerate(chunks) if b"SECRET" in piece) + 1
    run = Guarding(TICKET, api.path, api.content_type).run(chunks[:stop])
    assert isinstance(run.failure, Incomplete)
    assert b"safe." in run.sent
    assert b"SECRET" not in run.sent


def test_a_reply_is_whole_only_when_every_choice_has_finished():
    first = [chunk({"role": "assistant"}, index=n) for n in (0, 1)] + [say("a", finish="stop")]
    assert isinstance(Guarding().run(first).failure, Incomplete)
    assert Guarding().run([*first, chunk({}, index=1, finish="stop")]).failure is None


def test_a_prose_lane_ends_when_its_choice_moves_on():
    run, thought = Guarding(TICKET), chunk({"reasoning": "SEC"})
    assert run.feed(thought, say(""), say("x", index=1), chunk({"novel": "y"})) == b""
    assert run.feed(say("Hello")).startswith(thought)


def test_two_lanes_fed_by_one_event_are_no_move():
    both = [chunk({"reasoning": text, "content": text}) for text in ("SEC", "RET1234")]
    events = events_of(guarded([*both, DONE], TICKET))
    assert chat_text(events) == chat_text(events, "reasoning") == "[REDACTED:ticket]"


def test_a_lane_that_resumes_loses_the_rest_of_a_straddling_match():
    chunks = [say("SEC"), chunk({"reasoning": "hm"}), say("RET1234 ok"), DONE]
    assert chat_text(events_of(guarded(chunks, TICKET))) == "SEC[REDACTED:ticket] ok"


def test_text_blocks_that_are_not_adjacent_are_separate_texts():
    blocks = apis.text_block(["see"]), apis.tool_block(["{}"]), apis.text_block([KEY])
    sent = guarded(apis.anthropic_blocks(*blocks), path="/v1/messages")
    assert apis.anthropic_text(events_of(sent)) == "see[REDACTED:aws-access-key]"


@pytest.mark.parametrize(
    "delta",
    [
        lambda text: {"refusal": text},
        lambda text: {"reasoning_content": text},
        lambda text: {"reasoning_details": [{"index": 0, "type": "reasoning.text", "text": text}]},
        lambda text: {"audio": {"transcript": text}},
        lambda text: {"content": [{"type": "text", "text": text}]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"text": text}]}]},
        lambda text: {"novel": text},
        lambda text: {"novel": {"inner": text}},
        lambda text: {"novel": [{"index": 3, "inner": text}]},
    ],
)
def test_every_string_in_a_delta_is_a_lane(delta):
    sent = guarded([chunk(delta("SECR")), chunk(delta("ET1234")), DONE], TICKET)
    assert sent == chunk(delta("[REDACTED:ticket]")) + chunk(delta("")) + DONE


def test_a_match_cut_between_the_halves_of_a_surrogate_pair_is_found():
    halves = [{"choices": [{"index": 0, "delta": {"content": t}}]} for t in ("a\ud83d", "\ude00b")]
    sent = guarded([*(data(half, ascii_only=True) for half in halves), DONE], only(face="a😀b"))
    assert chat_text(events_of(sent)) == "[REDACTED:face]"


def test_keep_alives_stay_in_order_until_the_wait_is_long():
    run, ping = Guarding(TICKET), b": ping\n\n"
    assert run.feed(say("SEC"), ping, now=0) == b""
    assert run.feed(ping, now=6) == ping * 2
    assert run.feed(say("OND"), now=7) == say("SEC") + say("OND")


def test_a_full_hold_queue_fails_closed():
    run = Guarding(TICKET, limits=Limits(max_held_bytes=10_000))
    run.run([say("SEC"), *[say("x", index=1)] * 100])
    assert isinstance(run.failure, Overflow)
    assert run.sent == b""


def test_a_block_sends_what_was_settled_and_none_of_the_match():
    policy = Policy(packs=[], rules={"ticket": r"SECRET\d{4}"}, action="block")
    run = Guarding(policy).run([b"".join(chat_stream(["fine ", "so SEC", "RET1234"]))])
    assert isinstance(run.failure, Blocked)
    assert chat_text(events_of(run.sent)) == "fine "


def test_flag_changes_no_byte_and_hides_the_match_from_the_log():
    chunks = chat_stream(["key ", KEY[:9], KEY[9:], "."])
    run = Guarding(Policy(action="flag")).run(chunks)
    assert run.sent == b"".join(chunks)
    assert run.logged == {"content": "key [REDACTED:aws-access-key]."}
    assert run.inspection.findings == {("aws-access-key", "content", "flag"): 1}


@pytest.mark.parametrize(
    "event", [b"data: {oops\n\n", b"data: words\n\n", b'data: {"a":"\xff"}\n\n', b"data: {} x\n\n"]
)
def test_an_event_that_cannot_be_parsed_fails_closed(event):
    run = Guarding(TICKET).run([say("ok ") + say("SEC") + event + DONE])
    assert isinstance(run.failure, Unreadable)
    assert run.sent == say("ok ")


def test_comments_and_other_lines_of_an_event_are_scanned():
    sent = guarded(
        [b": SECRET1234\nid: SECRET1234\nevent: SECRET1234\nSECRET1234\n\n", DONE], TICKET
    )
    assert sent.count(b"[REDACTED:ticket]") == 4


def test_geminis_bare_error_ends_the_reply():
    error = b'{\n  "error": {\n    "message": "SECRET1234"\n  }\n}\n'
    first = data(apis.gemini_event([{"text": "SEC"}]))
    sent = guarded([first, error], TICKET, apis.GEMINI_STREAM)
    assert sent == first + error.replace(b"SECRET1234", b"[REDACTED:ticket]")
