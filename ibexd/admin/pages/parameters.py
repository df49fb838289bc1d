"""A page's query string."""

from starlette.requests import Request

from ibexd.log.errors import BadQuery


def parameters(request: Request, *known: str) -> dict[str, str]:
    """Those that are not blank. A misspelt one is refused, or it would seem to match everything."""
    for name in request.query_params:
        if name not in known:
            raise BadQuery(f"{name!r} is not a filter: choose from {', '.join(known)}")
    return {name: value.strip() for name, value in request.query_params.items() if value.strip()}
