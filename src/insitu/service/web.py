"""What the API and the pages have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias, get_origin

from fastapi import Depends, Request
from fastapi.responses import FileResponse, Response
from pydantic import Field, create_model

from insitu.reports.html import as_page
from insitu.service import schemas as s
from insitu.service import tasks as t
from insitu.service.parts import Service
from insitu.service.store import User
from insitu.tables.files import OPTION_HELP, ReadOptions

Download: TypeAlias = Literal["model", "report", "scores"]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _address(request: Request) -> str:
    return request.client.host if request.client else ""


Parts: TypeAlias = Annotated[Service, Depends(_service)]
Address: TypeAlias = Annotated[str, Depends(_address)]

_READING: Mapping[str, Any] = {
    name: (
        kind if get_origin(kind) else kind | None,
        Field([] if get_origin(kind) else None, description=OPTION_HELP[name]),
    )
    for name, kind in ReadOptions.__annotations__.items()
}
Upload = create_model("Upload", __base__=s.Named, **_READING)
"""A name, and the reader's options."""


def reading_options(upload: s.Sent) -> dict[str, Any]:
    return upload.model_dump(exclude={"name"}, exclude_defaults=True)


def download(service: Service, user: User, id: str, what: Download) -> Response:
    """Downloads are named by the job's id, so that no text of a user's reaches a header."""
    if what == "report":
        page = as_page(service.jobs.get(user, id).title, service.jobs.read(user, id, t.REPORT))
        return _attached(page, "text/html", f"report-{id}.html")
    path = service.jobs.file(user, id, t.MODEL if what == "model" else f"{t.SCORES}.*")
    return FileResponse(path, filename=f"{path.stem}-{id}{path.suffix}")


def download_sql(service: Service, user: User, id: str, dialect: s.SqlDialect, table: str) -> Response:
    return _attached(service.jobs.sql(user, id, dialect, table), "text/plain", f"score-{id}.sql")


def _attached(text: str, kind: str, name: str) -> Response:
    return Response(text, media_type=kind, headers={"content-disposition": f'attachment; filename="{name}"'})
