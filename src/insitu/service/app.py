"""The web application: routes, and what each kind of error becomes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from insitu.errors import InsituError
from insitu.service import api
from insitu.service.errors import status_of
from insitu.service.guards import Guard
from insitu.service.pages import account, admin, data, process, results
from insitu.service.pages.visit import refusal_page
from insitu.service.parts import Service
from insitu.service.schemas import explained
from insitu.version import __version__

THREADS = 200
"""Most of them only wait for a worker, and must not keep other requests from being answered."""


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="insitu",
        version=__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two load their scripts from another host
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_lifespan,
    )
    app.state.service = service
    app.include_router(api.router)
    for pages in (account, admin, data, process, results):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("insitu.service", "static")]))
    for kind in (InsituError, RequestValidationError, ValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, settings=service.settings)
    app.openapi()
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    yield


def _refuse(request: Request, error: Exception) -> Response:
    headers: dict[str, Any] = {}
    match error:
        case InsituError():
            status, reason = status_of(error), str(error)
        case RequestValidationError() | ValidationError():
            status, reason = 422, explained(error.errors())
        case HTTPException():
            status, reason, headers = error.status_code, error.detail, dict(error.headers or {})
        case _:
            status, reason = 400, "The request was cut short."
    if not request.url.path.startswith("/api/"):
        return refusal_page(request, status, reason)
    return JSONResponse(
        {"detail": reason}, status, headers | ({"www-authenticate": "Bearer"} if status == 401 else {})
    )
