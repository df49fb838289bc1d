"""What the packs promise as a whole: cut secrets, key blocks, look-alikes and bounded holding."""

import base64
import json
import re
import sysconfig
from functools import partial
from pathlib import Path
from random import Random
from urllib.parse import quote, quote_plus

import pytest

from ibexd import Policy, Redactor
from ibexd.core.detect.packs import DEFAULT_PACKS, PACKS, load_rules
from ibexd.core.text.lane import Inspection, Lane
from tests.support.credentials import example
from tests.support.strategies import random_cut

POLICY = Policy()
redact = Redactor(POLICY).redact
KEY = example("private-key", Random(0))
KEY_LINES = KEY.split("\n")
PRIVATE_KEY = "[REDACTED:private-key]"


def streamed(text):
    return "".join(Redactor(POLICY).stream(random_cut(text, Random(0), 5)))


def findings(arguments):
    inspection = Inspection(Policy(tool_calls="flag"))
    lane = Lane(inspection, "arguments", tool=lambda: "run", is_json=True)
    lane.feed(json.dumps(arguments))
    lane.end()
    return [rule for rule, _, _ in inspection.findings]


def test_only_the_packs_asked_for_are_loaded():
    assert {rule.pack for rule in load_rules(DEFAULT_PACKS)} == {"secrets", "pii", "contact"}
    assert len(load_rules(("secrets",))) >= 150
    address = example("ip-address", Random(0))
    assert redact(address) == address


@pytest.mark.parametrize(
    ("name", "prefix_runes"),
    [
        ("aws-access-key", 4),
        ("github-token", 4),
        ("openai-key", 8),
        ("anthropic-key", 13),
        ("huggingface-token", 3),
        ("jwt", 3),
        ("private-key", 32),
        ("slack-webhook", 33),
    ],
)
def test_a_secret_cut_short_is_still_a_secret(name, prefix_runes):
    secret = example(name, Random(1))
    for end in range(prefix_runes + 8, min(len(secret), 200)):
        kept = secret[:prefix_runes] if name == "slack-webhook" else ""
        shown = redact(secret[:end]).removeprefix(f"{kept}[REDACTED:{name}]")
        # Up to a word's worth of a key block's last line cannot be told from prose.
        assert re.fullmatch(r"\.?|\n[A-Z]?[a-z]*", shown), end


@pytest.mark.parametrize(
    "between",
    [
        "<br/>\n",
        "\n2026-01-01T10:00:00Z INFO ",
        "</span>\n<span>",
        "\r\n",
        "\n      ",
        "\\n",
        "\\\\n",
        " ",
        "",
        '\\n" +\n  "',
        "\n> ",
        "\n-",
        "\n   12\t",
    ],
)
def test_a_key_block_is_covered_however_its_lines_are_joined(between):
    assert streamed(f"key: {between.join(KEY_LINES)} Keep it.") == f"key: {PRIVATE_KEY} Keep it."


@pytest.mark.parametrize(
    "escape",
    [
        quote_plus,
        partial(quote, safe=""),
        lambda key: json.dumps(key)[1:-1].replace("/", "\\/").replace("+", "\\u002B"),
    ],
)
def test_a_key_block_is_covered_when_its_signs_are_escaped(escape):
    for seed in range(20):
        key = escape(example("private-key", Random(seed)))
        assert streamed(f"{key} Keep it.") == f"{PRIVATE_KEY} Keep it."


def test_a_webhook_is_covered_when_its_slashes_are_escaped():
    webhook = example("slack-webhook", Random(0)).replace("/", "\\/")
    assert streamed(webhook).endswith("services\\/[REDACTED:slack-webhook]")


def test_a_key_block_without_an_end_leaves_the_prose_after_it():
    prose = "\n\nThat was the key. Store it somewhere safe, please."
    assert streamed("\n".join(KEY_LINES[:-1]) + prose) == PRIVATE_KEY + prose


@pytest.mark.parametrize(
    "text",
    [
        "Pay with 4111 1111 1111 1111",
        "Pay with 3782-822463-10005",
        "Send it to GB82 WEST 1234 5698 7654 32",
        "It is 078-05-1120",
        "CPF 529.982.247-25",
        "DNI 12345678Z",
        "Write to ann@example.com",
        "Ruf mich an unter 0171 2345678",
        "Tel.: 555 0134",
        "Try +61.2.5550.0134",
        "Try 8 (495) 555-01-34",
        "Try 070-555 01 34",
        "Bel me op 0612345678",
        "My social is 219099999",
        "Write to ａｎｎ＠example.com",
    ],
)
def test_well_known_samples_are_redacted_in_text(text):
    assert re.fullmatch(r"[A-Za-z .:]+\[REDACTED:[a-z-]+\]", redact(text))


@pytest.mark.parametrize("before", ["key%3D", "one\\n", "\\u0022", "\\x22", "_", "密钥"])
def test_a_token_needs_no_space_before_it(before):
    assert redact(before + example("github-token", Random(0))) == f"{before}[REDACTED:github-token]"


def test_a_value_is_judged_by_its_key_in_json():
    value = base64.b64encode(Random(0).randbytes(24)).decode()
    assert findings({"api_key": value}) == ["secret"]
    assert findings({"phone": 4155550134}) == ["phone"]
    cursor = base64.urlsafe_b64encode(b'{"offset":20,"shard":"b"}').decode().rstrip("=")
    harmless = ["page_token", "NextToken", "cursor", "prompt_cache_key", "idempotency_key", "id"]
    assert findings(dict.fromkeys(harmless, value) | {"after": cursor}) == []


def test_no_placeholder_is_a_match():
    for name in {rule.name for rule in load_rules(PACKS)}:
        for placeholder in (f"[REDACTED:{name}]", f"[MASKED:{name}:qzkxjvwpfhgbmdnc]"):
            text = f'{placeholder} password="{placeholder}" token={placeholder}'
            assert redact(text) == text


@pytest.mark.parametrize("vendor", ["aws", "azure", "cohere", "datadog", "mistral", "twilio"])
def test_a_vendors_package_in_a_lock_file_is_left_alone(vendor):
    rng = Random(0)
    for _ in range(300):
        digest = rng.randbytes(32)
        text = (
            f"{vendor} v1.2.0 h1:{base64.b64encode(digest).decode()}\n"
            f'"url": "{vendor}.git", "reference": "{digest.hex()[:40]}"\n'
            f"lib/{vendor}/a.py\n{digest.hex()[:32]}  lib/b.py\n"
        )
        assert redact(text) == text


def test_python_source_is_left_alone():
    stdlib = Path(sysconfig.get_path("stdlib"))
    for name in ("tokenize.py", "secrets.py", "uuid.py", "ipaddress.py", "urllib/request.py"):
        found = []
        Redactor(POLICY, on_match=found.append).redact((stdlib / name).read_text())
        assert {span.rule for span in found} <= {"email"}, name


def test_a_long_text_gets_the_same_verdicts_in_one_piece_and_in_many():
    rng = Random(0)
    names = sorted({rule.name for rule in POLICY.rules})
    text = "".join(f"{'and so on, ' * rng.randint(5, 60)}{example(name, rng)}\n" for name in names)
    whole = redact(text)
    assert whole.count("[REDACTED:") == len(names)
    for longest in (50, 9000):
        assert "".join(Redactor(POLICY).stream(random_cut(text, rng, longest))) == whole


@pytest.mark.parametrize(
    "opening", ["", "eyJ", "https://a:", "token=", "Bearer ", "phone ", "a@", KEY_LINES[0]]
)
@pytest.mark.parametrize("unit", ["a", "7", "1 ", "a.", "a@", "-", " ", "ab/", "QUJD"])
def test_no_blob_makes_the_rules_hold_much(opening, unit):
    lane = Lane(Inspection(POLICY), "text")
    for delta in [opening, *[unit * (1000 // len(unit))] * 6]:
        lane.feed(delta)
        assert lane.length - lane.settled <= 2200
