"""Serves the page's files."""

import hashlib
from importlib.resources import files
from typing import NamedTuple

from aiohttp import web

from nodetide_consumers.serve.access import for_users

_PAGE = "index.html"
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# Trusted Types makes the browser itself refuse to parse any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # browsers must revalidate their copy, so that an upgrade shows at once
}


class _File(NamedTuple):
    body: bytes
    content_type: str
    etag: str


def add_web_routes(app: web.Application) -> None:
    served = _read_files()

    @for_users  # the files say nothing about any cluster
    async def send(request: web.Request) -> web.Response:
        file = served.get(request.match_info.get("name", _PAGE))
        if file is None:
            raise web.HTTPNotFound(text="the page has no such file")
        headers = {**_HEADERS, "ETag": f'"{file.etag}"'}
        if any(tag.value == file.etag for tag in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        return web.Response(body=file.body, content_type=file.content_type, charset="utf-8", headers=headers)

    app.router.add_get("/", send)
    app.router.add_get("/static/{name}", send)


def _read_files() -> dict[str, _File]:
    served = {}
    for path in (files(__package__) / "static").iterdir():
        if content_type := _CONTENT_TYPES.get(path.name.rpartition(".")[2]):
            body = path.read_bytes()
            served[path.name] = _File(body, content_type, hashlib.sha256(body).hexdigest()[:16])
    return served
