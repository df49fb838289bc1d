"""Tells a credential from a name, a template or a stand-in. Each check returns a length, or 0."""

import re
from base64 import urlsafe_b64decode
from itertools import pairwise

from ibexd.core.detect.rules import Check

# Each letter, then those that commonly follow it: 97% of the pairs in names and English text.
_FOLLOWERS = """
    abcdfgiklmnprstuvwxy baceijloprsuy cacehiklmorstu dadeilorstu eabcdefgiklmnopqrstvwxy
    faefilorstuy gaehilnorsu haeiortu iabcdefglmnoprstvxz jes keils lacdefilnopstuy mabdeilmopstu
    nacdefgiklnopstuvy oabcdfgiklmnoprstuvw padehiloprstuy qu racdefgiklmnoprstuvy
    sacefghiklmnoprstuwy tacdefhilmnoprstuwy uabcdefgilmnprst vaeio waehinors xceipt yeinpst zei
"""
_USUAL_PAIRS = {
    spelling(row[0] + follower)
    for row in _FOLLOWERS.split()
    for follower in row[1:]
    for spelling in (str.lower, str.upper, str.title)
}
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z][a-z]{2})|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})")
_HEX = re.compile(r"(?i)(?=.*[0-9])(?=.*[a-f])[0-9a-f-]{16,}")

_STAND_IN = re.compile(r"(?i)\A(?:your|xxxx)|x{8}|[_-]your[_-]")
_SNAKE_CASE = re.compile(r"[a-z]+(?:[_-][a-z]+)+[_-]?|[A-Z]+(?:[_-][A-Z]+)+[_-]?")
_NUMBERED_NAME = re.compile(r"[a-z]+\d{0,2}(?:[_-][a-z]+\d{0,2}){2,}")
_GENERATED_NAME = re.compile(r"((?:[a-z]+\d?-)+)[a-z0-9]{5,10}")  # as Kubernetes makes them
_TEMPLATE = re.compile(
    r"""(?x)
      \A[$\#%][{(] | [$\#]\{[\w:.-]*(?:\}|\Z) | \$\([a-z]+\)?\Z | %\(\w+\)[sdr]
    | \{\{[\w.]*(?:\}\}|\Z) | \A\{[\w.\[\]]*\} | \{[a-z_]{3,}\} | \A<.*> | \A\[.*\]\Z
    | \A\{\{?[A-Za-z_.][\w.]*[(|!\[:].*\}\Z | \A__\w+__\Z | \A%(?:\w+%|(?:\d\$)?[sv])\Z
    | \A\$\$?(?:env:)?(?:[A-Z0-9_]+|[a-z0-9_]+|[a-z]*(?:[A-Z][a-z]+){1,4}\d?)\Z
    | \.\.\. | \*\*\* | \[(?:REDACTED|MASKED):
    """
)
_NOT_A_SECRET = re.compile(
    r"""(?x)
      (?i: \A(?:your|my|test|fake)[_-] | example | placeholder | change_?me | redacted | x{5} )
    | \A(?:pk_live_|pk_test_|pk-lf-|pk\.eyJ|sb_publishable_|age1|phc_|ssh-|arn:)    # public
    | \A0x[0-9a-fA-F]{40}\Z | :// | \A[\d.:TZ+-]+\Z    # a wallet, a URL, a time
    | \A[a-z_]+(?:\.[a-z_]+)+\Z    # an attribute
    | \A[&*@]?[A-Za-z][a-z]{2,}\d?(?:\.[A-Za-z_]\w{0,11})+\Z
    | \[[^]]*(?:a-z|A-Z|0-9)    # a pattern
    | \A(?:~|\.\.?)?(?:/[a-z._][a-z0-9._-]*){2}(?:/|\Z)    # a path
    """
)
_STOCK_PASSWORD = re.compile(
    r"""(?xi)
    (?:(?:my|your|the|some|a|db|app|user|admin|root|test|dev|super|top|secret|secure|strong|new)
       [_-]?)*
    (?: p[a@]ss(?:w[o0]r?d|phrase)?|pwd?|p|s[e3]cr[e3]t|postgres|mysql|mongo|redis|rabbit(?:mq)?
      | guest|root|admin|user(?:name)?|test|dev|demo|default|example|change_?(?:me|it)|foo|bar|baz
      | (?:api|access)?[_-]?(?:token|key)|x-oauth-basic|minioadmin|neo4j|airflow|tiger|app
      | (?:auth|proxy|redis|mysql|pg)[_-]?pass(?:word)?|redacted|x+|\*+ )
    (?:[_-]?here|1|123|1234)?!?
    """
)
_AFTER_A_VALUE = re.compile(r"[,;][A-Za-z_]{3,}=|</[a-z]+>|[)\]},;.]+\Z")
_JOSE_HEADER = re.compile(rb'\A\{"(?:typ|kid|cty|enc|zip|jku|jwk|x5[tcu])|"alg"')
_KEY_MARKERS = re.compile(r"-+ ?(?:BEGIN|END)[ +%][A-Z0-9 +%]+-+")


def _oddness(text: str) -> tuple[int, int]:
    """How many neighbouring characters no name would put together, and how many pairs there are."""
    pairs = [a + b for word in _WORD_BREAK.split(text) for a, b in pairwise(word)]
    telling = [pair for pair in pairs if not pair.isdigit()]
    return sum(pair not in _USUAL_PAIRS for pair in telling), len(telling)


def _looks_random(text: str, least_odd: int = 4, least_share: float = 0.3) -> bool:
    if len(set(text)) < 4:
        return False
    odd, pairs = _oddness(text)
    return (odd >= least_odd and odd >= least_share * pairs) or bool(_HEX.fullmatch(text))


def token(prefix: str, distinctive: bool, value: str) -> int:
    run = re.sub(f"^(?:{prefix})", "", value)
    if _STAND_IN.search(run) or _SNAKE_CASE.fullmatch(run):
        return 0
    if not distinctive and _NUMBERED_NAME.fullmatch(run):
        return 0
    # A long run after a prefix is seldom a name, so it needs less to count as random.
    least_share = 0.2 if len(run) >= 16 else 0.3
    return len(value) * (distinctive or _looks_random(run, 2, least_share))


def random(value: str) -> int:
    if _TEMPLATE.search(value) or (_NOT_A_SECRET.search(value) and "EXAMPLEKEY" not in value):
        return 0
    return len(value) * _looks_random(value)


def _mixed_case(value: str) -> int:
    return random(value) * (value not in (value.lower(), value.upper()))


def _assigned(value: str) -> str:
    """The value without the next parameter of a query, or the end of its sentence."""
    value = re.sub(r"(?:[.:]|\*\*)\Z", "", value)
    is_query = re.fullmatch(r"[\w.~%+/=&:,-]*", value)
    return re.split(r"&[A-Za-z_][\w.-]{0,31}=", value)[0] if is_query else value


def _secret(value: str) -> int:
    name = _GENERATED_NAME.fullmatch(value)
    is_name = name and not _looks_random(name[1])
    return 0 if is_name or _TEMPLATE.search(value) else random(_assigned(value))


def _unmistakable(value: str) -> int:
    """For where the context says little: no name, however terse, comes near this."""
    is_mixed = any(map(str.isdigit, value)) or value not in (value.lower(), value.upper())
    return _secret(value) * (is_mixed and _looks_random(value, 6, 0.5))


def _jumble(value: str) -> int:
    """For a value with any signs in it. Code has them too, but between names."""
    callee = re.match(r"[\w.:]{3,}(?=[(\[<])", value)
    is_call = callee and value.rstrip(",;").endswith((")", "]", ">"))
    value = _AFTER_A_VALUE.split(value)[0]
    return 0 if is_call else _secret(value) * _looks_random(value, 4, 0.5)


def _password(value: str) -> int:
    if _TEMPLATE.search(value) or _NOT_A_SECRET.search(value) or _STOCK_PASSWORD.fullmatch(value):
        return 0
    value = _assigned(value)
    # What password policies ask for, however few the characters.
    complex_enough = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", r"\d", "[!#$%&*@^]"))
    return len(value) * (complex_enough or _looks_random(value))


def _url_password(value: str) -> int:
    is_name = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+|(?i:your)[\w-]+", value)
    return (
        0 if is_name or _TEMPLATE.search(value) or _STOCK_PASSWORD.fullmatch(value) else len(value)
    )


def _jwt(value: str) -> int:
    """Page cursors are JSON in base64 too, so one part alone must read as a token's header."""
    header, dot, rest = value.partition(".")
    decoded = urlsafe_b64decode(header[: len(header) // 4 * 4])
    return len(value) * bool((dot and rest == "eyJ") or _JOSE_HEADER.search(decoded))


def _key_block(value: str) -> int:
    """Whether what follows the BEGIN line is a key, and not prose, code or a stand-in."""
    _, body, *ended = _KEY_MARKERS.split(value)
    body = re.sub(r"\\+[nr]|%0[ADad]", "\n", body)
    runs = re.findall("[A-Za-z0-9+/]+", body)
    if not runs or _STAND_IN.search(runs[0]):
        return 0
    on_its_own_lines = re.fullmatch(r"\s*\n\s*(?:[A-Za-z0-9+/=.…]++\s*+)+", body)
    is_key = (
        body.lstrip().startswith("MII")
        or (on_its_own_lines and (ended or len(runs[-1]) >= 20))
        or _looks_random(max(runs, key=len), least_odd=2)
    )
    return len(value) * bool(is_key)


CHECKS: dict[str, Check] = {
    "jumble": _jumble,
    "jwt": _jwt,
    "key-block": _key_block,
    "mixed-case": _mixed_case,
    "password": _password,
    "random": random,
    "secret": _secret,
    "unmistakable": _unmistakable,
    "url-password": _url_password,
}
