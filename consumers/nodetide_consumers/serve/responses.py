"""Turns results and errors into responses, and keeps the work of making them off the event loop."""

import asyncio
import gzip
from collections.abc import Callable
from concurrent.futures import Executor

from aiohttp import web
from aiohttp.typedefs import Handler

from nodetide_consumers.store import StoreUnavailable
from nodetide_runtime.secrets import redact
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text

JSON = "application/json"
_COMPRESS_FROM_BYTES = 4096
# Answers differ by user and by the second, so no browser or proxy may cache them.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


async def respond(
    request: web.Request, workers: Executor | None, make_body: Callable[[], bytes], content_type: str = JSON
) -> web.Response:
    headers = {**_HEADERS, "Content-Type": content_type}
    may_compress = "gzip" in request.headers.get("Accept-Encoding", "")

    def work() -> bytes:
        body = make_body()
        if may_compress and len(body) >= _COMPRESS_FROM_BYTES:
            headers["Content-Encoding"] = "gzip"
            return gzip.compress(body, compresslevel=1)
        return body

    body = await asyncio.get_running_loop().run_in_executor(workers, work)
    return web.Response(body=body, headers=headers)


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        kept = {name: error.headers[name] for name in ("WWW-Authenticate", "Allow") if name in error.headers}
        return _error(error.status, error.text or error.reason, kept)
    except StoreUnavailable as error:
        return _error(503, str(error), {})
    except NodetideError as error:
        return _error(400, str(error), {})


def _error(status: int, text: str, headers: dict[str, str]) -> web.Response:
    body = encode({"error": clean_text(redact(text))})
    return web.Response(status=status, body=body, content_type=JSON, headers=_HEADERS | headers)
