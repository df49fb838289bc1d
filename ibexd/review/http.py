"""Posting JSON to a judge or a webhook.

The transport is called directly, so there are no redirects, cookies or proxies from the
environment, and httpx logs no URL. Each call has its own connection, closed whatever happens.
"""

import ssl
from functools import cache

import httpx
import msgspec
import trio

from ibexd.review.errors import CallFailed, Rejected, Unavailable

MAX_ANSWER_BYTES = 256 << 10  # a verdict, with room for a model's reasoning


async def post_json(url: str, body: object, *, seconds: float, key: str | None = None) -> bytes:
    """The body of a 2xx answer that was complete within `seconds`."""
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    headers["user-agent"] = "ibexd"
    if key is not None:
        headers["authorization"] = f"Bearer {key}"
    tls = await trio.to_thread.run_sync(_tls_context)
    try:
        request = httpx.Request("POST", url, headers=headers, content=msgspec.json.encode(body))
        with trio.fail_after(seconds):
            async with httpx.AsyncHTTPTransport(verify=tls, trust_env=False) as transport:
                return await _read(await transport.handle_async_request(request))
    except trio.TooSlowError:
        raise Unavailable(f"no answer within {seconds:g} s") from None
    except httpx.ConnectError:
        raise Unavailable("cannot connect, or the certificate is not trusted") from None
    except (httpx.TransportError, OSError):
        raise Unavailable("the connection broke") from None
    except (httpx.InvalidURL, UnicodeError):
        raise CallFailed("the URL is not valid") from None


async def _read(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise _status_error(response)
    answer = bytearray()
    async for chunk in response.aiter_raw():
        answer += chunk
        if len(answer) > MAX_ANSWER_BYTES:
            raise CallFailed(f"the answer is longer than {MAX_ANSWER_BYTES >> 10} KiB")
    return bytes(answer)


def _status_error(response: httpx.Response) -> CallFailed:
    status = response.status_code
    if status in (408, 429) or response.is_server_error:
        wait = response.headers.get("retry-after", "")
        return Unavailable(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
    if status in (400, 422):
        return Rejected(f"HTTP {status}")
    return CallFailed(f"HTTP {status}" + "; redirects are not followed" * response.is_redirect)


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
