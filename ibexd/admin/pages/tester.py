"""The rule tester: what an agent's policy would make of a text. The text is never logged."""

from collections import Counter
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from ibexd.admin.formats import Piece, count
from ibexd.admin.site import Site, form, render
from ibexd.config.load import Config
from ibexd.core.text.masked import findings
from ibexd.core.text.policy import Policy
from ibexd.core.text.redactor import Redactor
from ibexd.errors import Blocked, StageFailed

MAX_TEXT_RUNES = 100_000


class Catch(NamedTuple):
    rule: str
    action: str
    matches: int
    description: str


class Trial(NamedTuple):
    pieces: list[Piece]
    catches: list[Catch]
    sent: str = ""  # what the client would get
    blocked_by: str = ""


def tester(request: Request, site: Site) -> Response:
    config = site.current()
    given = form(request) or request.query_params
    agent = given.get("agent") or min(config.agents)
    # Only from a body, since addresses are kept in histories. Forms send each newline as CRLF.
    text = given.get("text", "").replace("\r\n", "\n") if request.method == "POST" else ""
    trial, error = None, _objection(config, agent, text)
    if text and not error:
        try:
            trial = _try(config.agents[agent].policy, text)
        except StageFailed as failure:
            error = f"a reply with this text would fail closed: {failure}"
    return render(
        request,
        "tester.html",
        400 if error else 200,
        agents=sorted(config.agents),
        agent=agent,
        text=text,
        trial=trial,
        error=error,
    )


def _objection(config: Config, agent: str, text: str) -> str | None:
    if agent not in config.agents:
        return f"there is no agent {agent!r}: choose from {', '.join(sorted(config.agents))}"
    if len(text) > MAX_TEXT_RUNES:
        return (
            f"the tester takes {count(MAX_TEXT_RUNES)} characters and this text has"
            f" {count(len(text))}; 'ibexd scan' takes any length"
        )
    return None


def _try(policy: Policy, text: str) -> Trial:
    found = findings(policy, text)
    pieces, position = [], 0
    for start, end, _, action in found:
        pieces += [Piece(text[position:start]), Piece(text[start:end], action)]
        position = end
    pieces.append(Piece(text[position:]))

    descriptions = {rule.name: rule.description for rule in reversed(policy.rules)}
    catches = [
        Catch(rule, action, matches, descriptions.get(rule, ""))
        for (rule, action), matches in Counter((each.rule, each.action) for each in found).items()
    ]
    try:
        return Trial(pieces, catches, Redactor(policy).redact(text))
    except Blocked as block:
        return Trial(pieces, catches, blocked_by=block.rule)
