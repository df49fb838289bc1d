"""Who may see the dashboard, and signing in and out."""

import re
import time
from collections.abc import Callable
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ibexd.admin.site import Site, form, problem, render
from ibexd.admin.token import SIGN_IN_SECONDS, Credentials

# Browsers read "//host" and "/\host" as another site, and drop tabs and newlines first.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")
_MAX_FORM_BYTES = 16 << 10  # anyone may send one, and decoding it takes time from live streams


def refusal(
    request: Request, credentials: Credentials
) -> Callable[[Request, Site], Response] | None:
    """The page to give in place of the one asked for, if any."""
    if request.method not in ("GET", "HEAD") and _is_cross_site(request):
        return _forbidden
    path = request.scope["path"]
    if path == "/sign-in" or path.startswith("/static/") or _is_admin(request, credentials):
        return None
    return _unauthorized


def sign_in(request: Request, site: Site) -> Response:
    if len(request.state.body) > _MAX_FORM_BYTES:
        return problem(request, 413, "Refused", "this is too long to be the admin token")
    given = form(request) if request.method == "POST" else request.query_params
    destination = given.get("next", "")
    if not _OWN_PAGE.fullmatch(destination):
        destination = "/"
    if not site.credentials.accepts_token(given.get("token", "")):
        return _ask_for_token(request, destination, wrong="token" in given)
    response = RedirectResponse(destination, 303)
    cookie = site.credentials.new_cookie(time.time())
    response.set_cookie(site.credentials.cookie_name, cookie, SIGN_IN_SECONDS, httponly=True)
    return response


def sign_out(request: Request, site: Site) -> Response:
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(site.credentials.cookie_name)
    return response


def _is_admin(request: Request, credentials: Credentials) -> bool:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and credentials.accepts_token(token):
        return True
    return credentials.accepts_cookie(request.cookies.get(credentials.cookie_name, ""), time.time())


def _is_cross_site(request: Request) -> bool:
    """SameSite cookies are not enough: to a browser, another port of this host is the same site."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Plain HTTP beyond loopback gets no Sec-Fetch-Site. Scripts send neither header.
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _forbidden(request: Request, site: Site) -> Response:
    return problem(request, 403, "Refused", "this form was sent from another site")


def _unauthorized(request: Request, site: Site) -> Response:
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    destination = f"{path}?{query}" if query else path
    return _ask_for_token(
        request,
        destination if request.method == "GET" else "/",
        wrong="authorization" in request.headers,
    )


def _ask_for_token(request: Request, destination: str, *, wrong: bool) -> Response:
    response = render(request, "sign_in.html", 401, destination=destination, wrong=wrong)
    response.headers["www-authenticate"] = 'Bearer realm="ibexd"'
    return response
