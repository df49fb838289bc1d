"""What pages are made from, and how a template becomes a response."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ibexd.admin import formats
from ibexd.admin.token import Credentials
from ibexd.config.load import Config
from ibexd.log.query import LogReader


@dataclass(frozen=True)
class Site:
    log: LogReader
    current: Callable[[], Config]
    credentials: Credentials

    def agent_names(self) -> list[str]:
        """Those served now, and those that only the log remembers."""
        return sorted({*self.current().agents, *self.log.agents()})


def link(path: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def form(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.state.body.decode(errors="replace")))


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    html = _templates.get_template(template).render(values, path=request.scope["path"])
    return HTMLResponse(html, status)


def problem(request: Request, status: int, title: str, cause: object, hint: str = "") -> Response:
    return render(request, "problem.html", status, title=title, cause=cause, hint=hint)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("ibexd.admin"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["link"] = link
_templates.filters.update(
    count=formats.count,
    compact=formats.compact,
    counted=formats.counted,
    duration=formats.duration,
    share=formats.share,
    words=formats.words,
    sentence=formats.sentence,
    placeholders=formats.placeholders,
)
