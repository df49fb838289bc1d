"""The dashboard's routes, and what every request passes through on its way to a page."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ibexd.admin.pages import access, overview, requests, tester
from ibexd.admin.site import Site, problem
from ibexd.admin.token import Credentials
from ibexd.config.load import Config
from ibexd.log.errors import BadQuery, LogUnreadable, UnknownRequest
from ibexd.log.query import LogReader

logger = logging.getLogger("ibexd")

Page = Callable[[Request, Site], Response]

# Each running page competes with live streams for the GIL. With two, a slow one holds up no other.
_THREADS = 2
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def create_dashboard(
    state_dir: Path, current: Callable[[], Config], credentials: Credentials
) -> ASGIApp:
    site = Site(LogReader(state_dir), current, credentials)
    threads = trio.CapacityLimiter(_THREADS)

    def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
        return partial(trio.to_thread.run_sync, partial(_answer, page, site), limiter=threads)

    routes = Starlette(
        routes=[
            Route("/", endpoint(overview.overview), methods=["GET"]),
            Route("/requests", endpoint(requests.listing), methods=["GET"]),
            Route("/requests/{id}", endpoint(requests.detail), methods=["GET"]),
            Route("/flagged", endpoint(requests.flagged), methods=["GET"]),
            Route("/tester", endpoint(tester.tester), methods=["GET", "POST"]),
            Route("/sign-in", endpoint(access.sign_in), methods=["GET", "POST"]),
            Route("/sign-out", endpoint(access.sign_out), methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("ibexd.admin", "static")])),
        ],
        exception_handlers={HTTPException: _no_such_page},
    )

    async def dashboard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        refusal = access.refusal(request, credentials)
        app: ASGIApp = await endpoint(refusal)(request) if refusal else routes
        await app(scope, receive, send_with_headers)

    return dashboard


def _answer(page: Page, site: Site, request: Request) -> Response:
    try:
        return page(request, site)
    except BadQuery as error:
        return problem(request, 400, "That cannot be shown", error)
    except UnknownRequest as error:
        hint = "A request is listed a moment after it ends, and until retention removes it."
        return problem(request, 404, "No such request", error, hint)
    except LogUnreadable as error:
        return problem(request, 503, "The log cannot be read", error)
    except Exception as error:
        # The message or a traceback could quote text that was pasted into the tester.
        cause = f"the page '{page.__name__}' failed with {type(error).__name__}"
        logger.error("dashboard: %s", cause)
        return problem(request, 500, "Something went wrong", cause)


def _no_such_page(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = f"there is no page for {request.method} {request.scope['path']}"
    response = problem(request, error.status_code, "No such page", cause)
    response.headers.update(error.headers or {})
    return response
