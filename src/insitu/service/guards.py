"""What holds for every request, before it is routed, and for every response."""

from fastapi import Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insitu.service.settings import MB, REQUEST_BYTES, Settings

UPLOADS = ("/api/uploads", "/data/uploads")
_HEADERS = {
    # Reports carry their own style element. Nothing else is inline, and nothing comes from another host.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings
        self.headers = _HEADERS | (
            {"strict-transport-security": "max-age=31536000"} if settings.is_secure else {}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(self.headers)
                headers["cache-control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        if not self.settings.answers_to(Request(scope).url.hostname or ""):
            refusal = (
                "This service answers only to its loopback address. Behind a proxy, give it --public-url."
            )
            return await PlainTextResponse(refusal, 421)(scope, receive, send_guarded)
        return await self.app(scope, self._limited(scope, receive), send_guarded)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        """A body is refused by its declared length before any of it is read, or else as it passes the limit."""
        is_upload = scope["path"] in UPLOADS
        most = self.settings.upload_mb * MB if is_upload else REQUEST_BYTES
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

        def check(size: int) -> None:
            if size > most:
                raise HTTPException(
                    413, f"{'An upload' if is_upload else 'A request'} may have {most // MB:,} MB at most."
                )

        async def receive_limited() -> Message:
            nonlocal received
            check(declared)
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        return receive_limited
