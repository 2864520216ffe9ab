"""Turns results and errors into responses, and keeps the work of making them off the event loop."""

import asyncio
import itertools
import logging
import zlib
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, closing
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from nodetide_consumers.serve.workers import Workers
from nodetide_consumers.store import StoreUnavailable
from nodetide_runtime.secrets import redact
from nodetide_schemas.codec import encode
from nodetide_schemas.errors import NodetideError
from nodetide_schemas.record import clean_text

log = logging.getLogger(__name__)

JSON = "application/json"
_COMPRESS_FROM_BYTES = 4096
_GZIP_FORMAT = 31  # zlib's `wbits`
_ITEMS_AT_ONCE = 500
_STALLED_S = 30
# Answers differ by user and by the second, so no browser or proxy may cache them.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_KEPT_HEADERS = ("WWW-Authenticate", "Allow", "Retry-After")


class LongList(NamedTuple):
    """A JSON list that is sent while it is being made, so that it is never held whole."""

    items: Generator[object, None, None]
    before: bytes = b""
    after: bytes = b""
    """The rest of the JSON around it."""


class Download(NamedTuple):
    """A file that is sent while it is being made."""

    pieces: Generator[bytes, None, None]
    content_type: str


class Bulky(NamedTuple):
    """A text that is compressed while it is being made, and then sent whole, so that no slow client holds a thread."""

    pieces: Generator[bytes, None, None]


Body = bytes | LongList | Download | Bulky


def long_page(total_and_items: Generator[object, None, None]) -> LongList:
    """Return a Page. The generator gives its total first, so that both can come from one snapshot of the store."""
    return LongList(total_and_items, b'{"total":%b,"items":' % encode(next(total_and_items)), b"}")


def as_json(answer: object) -> Body:
    return answer if isinstance(answer, LongList | Download) else encode(answer)


class _Piece(NamedTuple):
    data: bytes
    is_last: bool
    content_type: str | None = None
    is_compressed: bool = False


async def respond(
    request: web.Request, workers: Workers, make_body: Callable[[], Body], content_type: str = JSON
) -> web.StreamResponse:
    may_compress = "gzip" in request.headers.get("Accept-Encoding", "")
    async with aclosing(workers.run(lambda: _to_send(make_body(), may_compress))) as pieces:
        first = await anext(pieces)
        headers = (
            _HEADERS
            | {"Content-Type": first.content_type or content_type}
            | ({"Content-Encoding": "gzip"} if first.is_compressed else {})
        )
        if first.is_last:
            await anext(pieces, None)  # or the thread's last steps would pass for abandoned work
            return web.Response(body=first.data, headers=headers)
        response = web.StreamResponse(headers=headers)
        if request.method != "HEAD":
            await _stream(request, response, first, pieces)
        return response


async def _stream(
    request: web.Request, response: web.StreamResponse, first: _Piece, rest: AsyncIterator[_Piece]
) -> None:
    piece: _Piece | None = first
    try:
        await response.prepare(request)
        while piece is not None:
            async with asyncio.timeout(_STALLED_S):  # a client that stops reading must not keep a thread for ever
                await response.write(piece.data)
            piece = await anext(rest, None)
    except (NodetideError, OSError) as error:
        log.warning("an answer to %s was cut short: %s", request.path, str(error) or "the client stopped reading")
        # The status has been sent, so only a broken connection can tell the client that this is not all.
        if request.transport is not None:
            request.transport.abort()


def _to_send(body: Body, may_compress: bool) -> Generator[_Piece, None, None]:
    if not isinstance(body, Bulky):
        yield from _compressed(_pieces(body), may_compress)
    elif may_compress:
        gzip = zlib.compressobj(1, wbits=_GZIP_FORMAT)
        yield _Piece(b"".join([*map(gzip.compress, body.pieces), gzip.flush()]), is_last=True, is_compressed=True)
    else:
        yield _Piece(b"".join(body.pieces), is_last=True)


def _pieces(body: bytes | LongList | Download) -> Generator[_Piece, None, None]:
    if isinstance(body, bytes):
        yield _Piece(body, is_last=True)
        return
    if isinstance(body, Download):
        with closing(body.pieces) as pieces:
            for data, later in itertools.pairwise(itertools.chain(pieces, [None])):
                yield _Piece(data or b"", later is None, body.content_type)
        return
    with closing(body.items) as items:
        before, batch = body.before + b"[", list(itertools.islice(items, _ITEMS_AT_ONCE))
        while following := list(itertools.islice(items, _ITEMS_AT_ONCE)):
            yield _Piece(before + encode(batch)[1:-1], is_last=False)
            before, batch = b",", following
    yield _Piece(before + encode(batch)[1:] + body.after, is_last=True)


def _compressed(pieces: Generator[_Piece, None, None], may_compress: bool) -> Generator[_Piece, None, None]:
    with closing(pieces):
        first = next(pieces)
        if not may_compress or (first.is_last and len(first.data) < _COMPRESS_FROM_BYTES):
            yield from itertools.chain([first], pieces)
            return
        gzip = zlib.compressobj(1, wbits=_GZIP_FORMAT)
        for data, is_last, content_type, _ in itertools.chain([first], pieces):
            packed = gzip.compress(data) + gzip.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)
            yield _Piece(packed, is_last, content_type, is_compressed=True)


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        kept = {name: error.headers[name] for name in _KEPT_HEADERS if name in error.headers}
        return _error(error.status, error.text or error.reason, kept)
    except StoreUnavailable as error:
        return _error(503, str(error), {})
    except NodetideError as error:
        return _error(400, str(error), {})


def _error(status: int, text: str, headers: dict[str, str]) -> web.Response:
    body = encode({"error": clean_text(redact(text))})
    return web.Response(status=status, body=body, content_type=JSON, headers=_HEADERS | headers)
