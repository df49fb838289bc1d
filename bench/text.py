"""Seeded text for prompts and replies, and the ways to cut it into deltas.

Prose is Python's language reference with its sentences shuffled, and code is part of the standard
library, so no corpus is shipped. Neither holds anything to redact.
"""

import argparse
import dataclasses
import functools
import inspect
import json
import pprint
import re
import string
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics
from random import Random

REDACTED = "[REDACTED]"
CJK_CLAUSES = (
    "今天的会议推迟到下午三点，", "请先备份数据库再升级。", "这个函数返回一个新的列表，",
    "窗外的雨一直没有停。", "我们比较了两种方案的成本，", "结果比预期的要好一些。",
    "駅前の本屋は九時に開きます。", "設定を変更したら、", "もう一度試してください。",
    "週末は山へ行く予定ですが、", "파일을 저장한 뒤 다시 실행하세요. ", "내일은 맑겠습니다. ",
)  # fmt: skip


@functools.cache
def _sentences() -> list[str]:
    paragraphs = [part for topic in topics.values() for part in topic.split("\n\n")]
    flowing = [" ".join(part.split()) for part in paragraphs if part[:1].isupper()]
    sentences = {each for part in flowing for each in re.split(r"(?<=\.) (?=[A-Z])", part)}
    plain = re.compile(r"""[A-Z][A-Za-z0-9 ,;:'’"()-]{20,300}\.""")
    return sorted(filter(plain.fullmatch, sentences))


@functools.cache
def _code_lines() -> list[str]:
    source = "".join(map(inspect.getsource, (argparse, dataclasses, pprint)))
    return [line for line in source.splitlines(keepends=True) if "@" not in line]


def prose(rng: Random, runes: int) -> str:
    sentences = rng.choices(_sentences(), k=runes // 20 + 1)
    parts, size = [], 0
    while size < runes:
        parts.append(sentences.pop() + ("\n\n" if rng.random() < 0.2 else " "))
        size += len(parts[-1])
    return "".join(parts)[:runes]


def code(rng: Random, runes: int) -> str:
    lines = _code_lines()
    start = rng.randrange(len(lines))
    source = "".join(lines[start:] + lines[:start])
    return (source * (runes // len(source) + 1))[:runes]


def library_source() -> str:
    """Megabytes of code with no repeats: the standard library's modules, less their addresses."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = (line for path in paths for line in path.read_text().splitlines(keepends=True))
    return "".join(line for line in lines if "@" not in line)


def cjk(rng: Random, runes: int) -> str:
    return "".join(rng.choices(CJK_CLAUSES, k=runes // 8 + 1))[:runes]


def tool_arguments(rng: Random, runes: int) -> str:
    return json.dumps({"path": "src/app.py", "content": code(rng, runes)})


def dense(rng: Random, runes: int) -> tuple[str, str]:
    """Prose with a match every ten words or so, and the same with each match as REDACTED."""
    between = [prose(rng, 60).rpartition(" ")[0] for _ in range(runes // 80)]
    matches = [rng.choice((address, aws_key_id, ssn))(rng) for _ in between]
    sent = "".join(
        f"{words} and {match} or " for words, match in zip(between, matches, strict=True)
    )
    return sent, "".join(f"{words} and {REDACTED} or " for words in between)


def address(rng: Random) -> str:
    return (
        f"{letters(rng, string.ascii_lowercase, 9)}@{letters(rng, string.ascii_lowercase, 8)}.com"
    )


def aws_key_id(rng: Random) -> str:
    return "AKIA" + letters(rng, string.ascii_uppercase + "234567", 16)


def ssn(rng: Random) -> str:
    return f"{rng.randint(101, 665)}-{rng.randint(11, 98)}-{rng.randint(1001, 9998)}"


def letters(rng: Random, alphabet: str, count: int) -> str:
    return "".join(rng.choices(alphabet, k=count))


def words(rng: Random, count: int) -> list[str]:
    """Prose as one word a delta, each with the space before it."""
    return re.findall(r"\s*\S+", prose(rng, count * 12 + 100))[:count]


def tokens(text: str) -> list[str]:
    """Cut as a tokenizer would: short words whole, long ones in parts, punctuation apart."""
    return re.findall(r" ?[A-Za-z]{1,7}| ?[0-9]{1,3}| ?[^\sA-Za-z0-9]{1,2}|\s+", text)


def slices(whole: str, size: int) -> list[str]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]
