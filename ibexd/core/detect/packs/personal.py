"""Checks of personal data. Each returns how much of the text, from its start, is a hit, or 0.

python-stdnum is imported on first use: most texts hold nothing for it to check.
"""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from ipaddress import ip_address

from ibexd.core.detect.rules import Check

_ISSUED = re.compile(
    r"""(?x)
      4\d{12}(?:\d{3}){0,2}                                       # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}    # Mastercard
    | 3[47]\d{13}                                                 # American Express
    | 3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?                         # Diners Club
    | 35\d{14,17} | (?:1800|2131)\d{11}                           # JCB
    | (?:6011|64[4-9]\d|6[25]\d\d|220[0-5])\d{12,15}              # Discover, UnionPay, Mir
    | (?:50(?:18|20|38)|5893|6304|6390|67(?:59|6[1-3]))\d{8,15}   # Maestro
    | (?:5[06-8]|6\d|8[12])\d{14} | 9792\d{12}                    # RuPay, Elo, Dankort, Troy
    """
)
_CARD_GROUPS = re.compile(r"\d+|\d{4}(?:\D\d{4,6}){1,3}(?:\D\d{1,9})?")
_TIMESTAMP = re.compile(r"1[4-9]\d{11}(?:\d{3}){0,2}")
# Made-up records use areas from 900 up, which are never issued. Some of those are taxpayer numbers.
_SSN = re.compile(r"(?!000|666|9\d\d[7-9])\d{3}(?!00)\d\d(?!0000)\d{4}")

_NOT_A_PHONE = re.compile(
    r"""(?x) \+?
    (?: (?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?:[ ].*)?            # a date
      | (?<=\+)\d{5,6}-[01]\d-[0-3]\d(?:[ ].*)?                    # a date far off
      | [0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?:[ ].*)?
      | (?:19|20)\d\d[/-](?:19|20)\d\d | [01]\d[03]0-[012]\d[03]0  # years, opening hours
      | \d+\.\d+ | (?:[12]?\d?\d\.){3}[12]?\d?\d                   # a decimal, an IP address
      | (?!.*\.\d{4}\.\d{4}\Z)\d[\d.]*\.\d(?:\.\d+)*               # a version, a section
      | \d{1,3}(?:[ .]\d{3})*[ .]000 | [1-9]\d{0,2}0{4,}           # a round amount
    )"""
)
_EXTENSION = re.compile(r" ?(?:x|ext).*")
# Countries whose whole numbers have 10 digits. Any other 10 digits after a plus are arithmetic.
_SHORT_NUMBERS = ("+45", "+47", "+65", "+64", "+32", "+354", "+372", "+507")

_COMMON_DOMAINS = ("com", "org", "net", "edu", "gov", "io")
_NOT_AN_ADDRESS = re.compile(
    r"""(?xi)
      (?:git|hg)@.*
    | .*\.(?:png|jpe?g|gif|svg|webp|avif|ico|pdf|[cm]?js|jsx|tsx?|json|css|html?|txt|ya?ml|toml|lock
            |tgz|gz|zip|patch|rb|service|socket|timer|target|slice)
    """
)
_LIKE_CODE = re.compile(r".*@(?:v?\d+x?|self|np|torch)\..*|\w{1,2}@\w{1,2}\.\w{4,}")


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _longest(is_valid: Callable[[str], object], value: str) -> int:
    """The longest valid run of whole groups, since an expiry date or a word may follow."""
    ends = [gap.start() for gap in re.finditer(r" |\Z", value)]
    return next((end for end in reversed(ends) if is_valid(value[:end])), 0)


def _stdnum_accepts(module: str, value: str, **options: bool) -> bool:
    return bool(import_module(f"stdnum.{module}").is_valid(value, **options))


def national_id(module: str, value: str) -> int:
    return len(value) * _stdnum_accepts(module, value)


def _is_named_card(value: str) -> bool:
    digits = _digits(value)
    return (
        12 <= len(digits) <= 19
        and len(set(digits)) > 1
        and bool(_CARD_GROUPS.fullmatch(value))
        and not _TIMESTAMP.fullmatch(value)
        and _stdnum_accepts("luhn", digits)
    )


def _is_card(value: str) -> bool:
    return bool(_ISSUED.fullmatch(_digits(value))) and _is_named_card(value)


def _two_cards(value: str) -> int:
    middle = len(value) // 2
    return len(value) * (_is_card(value[:middle]) and _is_card(value[middle + 1 :]))


def _ssn(value: str) -> int:
    """Not stdnum's check, which refuses the sample numbers that a newcomer tries first."""
    return len(value) * bool(_SSN.fullmatch(_digits(value)))


def _is_phone(least: int, most: int, value: str) -> bool:
    number = _EXTENSION.sub("", value)
    return least <= len(_digits(number)) <= most and not _NOT_A_PHONE.fullmatch(number)


def _is_international_phone(value: str) -> bool:
    if value.startswith(("+1", "+7")):
        return _is_phone(11, 11, value)
    ungrouped = value[1:].isdigit() and not value.startswith(_SHORT_NUMBERS)
    return _is_phone(11 if ungrouped else 9, 15, value)


def _national_phone(value: str) -> int:
    most = 11 if value.startswith("0") and not value.startswith("001") else 13
    return len(value) * _is_phone(9 if value.startswith("(") else 10, most, value)


def _phone(value: str) -> int:
    if _NOT_A_PHONE.fullmatch(value):
        return 0
    return _longest(partial(_is_phone, 7 if value.isdigit() else 6, 15), value)


def _email(value: str) -> int:
    address = value if "@" in value else value.replace("%40", "@")
    like_code = _LIKE_CODE.fullmatch(address) and not address.endswith(_COMMON_DOMAINS)
    return 0 if like_code or _NOT_AN_ADDRESS.fullmatch(address) else len(value)


def _public_address(value: str) -> int:
    try:
        address = ip_address(value)
    except ValueError:
        return 0
    documented = value.lower().startswith(("192.0.2.", "198.51.100.", "203.0.113.", "2001:db8:"))
    is_slice = value.count(":") == 2 and value.replace(":", "").isdigit()
    public = address.is_global and not address.is_multicast and not is_slice
    return len(value) * (public or documented)


CHECKS: dict[str, Check] = {
    "card": partial(_longest, _is_card),
    "email": _email,
    "iban": partial(_longest, partial(_stdnum_accepts, "iban", check_country=False)),
    "international-phone": partial(_longest, _is_international_phone),
    "named-card": partial(_longest, _is_named_card),
    "national-phone": _national_phone,
    "phone": _phone,
    "public-address": _public_address,
    "ssn": _ssn,
    "two-cards": _two_cards,
}
