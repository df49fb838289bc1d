"""Logged requests: the list, the flagged ones, and one in full."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ibexd.admin.pages.parameters import parameters
from ibexd.admin.site import Site, render
from ibexd.log.errors import BadQuery
from ibexd.log.query import Filter, Page, parse_time
from ibexd.log.schema import OUTCOMES

PAGE_SIZE = 50

_FILTERS = ("search", "agent", "outcome", "rule", "model", "status", "since", "until", "findings")
_REQUEST_ID = re.compile(r"req_[a-z]{23}")


def listing(request: Request, site: Site) -> Response:
    given = parameters(request, *_FILTERS, "cursor")
    cursor = given.pop("cursor", None)
    if _REQUEST_ID.fullmatch(given.get("search", "")):
        return RedirectResponse(f"/requests/{given['search']}", 303)
    try:
        page, error = site.log.page(_filter(given), limit=PAGE_SIZE, cursor=cursor), None
    except BadQuery as bad:  # shown under the form, which keeps what was typed
        page, error = Page([], None), bad
    return render(
        request,
        "requests.html",
        400 if error else 200,
        given=given,
        cursor=cursor,
        page=page,
        error=error,
        agents=site.agent_names(),
        rules=site.log.rules(),
        outcomes=OUTCOMES,
    )


def flagged(request: Request, site: Site) -> Response:
    given = parameters(request, "agent", "cursor")
    cursor = given.pop("cursor", None)
    where = Filter(agent=given.get("agent"), flagged=True)
    agents = site.current().agents.values()
    return render(
        request,
        "flagged.html",
        given=given,
        cursor=cursor,
        page=site.log.page(where, limit=PAGE_SIZE, cursor=cursor),
        agents=site.agent_names(),
        reviewed=any(each.settings.review for each in agents if where.agent in (None, each.name)),
    )


def detail(request: Request, site: Site) -> Response:
    found = site.log.get(request.path_params["id"])
    judged = {verdict.name for verdict in found.verdicts}
    return render(
        request,
        "request.html",
        detail=found,
        request=found.request,
        due=[name for name in found.request.reviews if name not in judged],
        keeps_text=site.current().settings.log.bodies != "none",
    )


def _filter(given: dict[str, str]) -> Filter:
    since, until = (parse_time(given[end]) if end in given else None for end in ("since", "until"))
    status = given.get("status")
    if status and not re.fullmatch("[0-9]{1,3}", status):
        raise BadQuery(f"{status!r} is not an HTTP status, such as 200 or 422")
    if given.get("findings", "1") != "1":
        raise BadQuery("the filter 'findings' is either 1 or left out")
    return Filter(
        search=given.get("search"),
        agent=given.get("agent"),
        outcome=given.get("outcome"),
        rule=given.get("rule"),
        model=given.get("model"),
        status=int(status) if status else None,
        since=since,
        until=until,
        with_findings="findings" in given,
    )
