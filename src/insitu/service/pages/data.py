"""A user's connections and uploads."""

import shutil

from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from insitu.errors import ParameterError
from insitu.service import schemas as s
from insitu.service import web
from insitu.service.pages.visit import SignedIn
from insitu.tables.files import OPTION_HELP, ReadOptions

router = APIRouter(prefix="/data")
_OPTIONS = [(name, kind is bool, OPTION_HELP[name]) for name, kind in ReadOptions.__annotations__.items()]


@router.get("")
def data(visit: SignedIn) -> Response:
    sources = visit.service.sources
    saved, stored = sources.of(visit.user), sources.stored_bytes(visit.user)
    return visit.page("data", sources=saved, stored=stored, hosts=sources.rules.hosts(), options=_OPTIONS)


@router.post("/uploads")
def upload(visit: SignedIn) -> Response:
    sources, added = visit.service.sources, []

    def add() -> None:
        if not isinstance(file := visit.form.get("file"), UploadFile) or not file.filename:
            raise ParameterError("Choose a file to upload.")
        sent: s.Named = visit.sent(web.Upload, name=file.filename)
        sources.check_room(visit.user)
        with sources.receiving(sent.name) as path:
            with path.open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
            added.append(sources.add_upload(visit.user, sent.name, path, web.reading_options(sent)))

    return visit.redirect(f"/new?source={added[0].id}") if visit.attempt(add) else data(visit)


@router.post("/connections")
def save_connection(visit: SignedIn) -> Response:
    host, _, port = visit.text("address").rpartition(":")
    saved = []

    def save() -> None:
        sent = visit.sent(s.NewConnection, host=host.strip("[]"), port=port)
        saved.append(visit.service.sources.save_connection(visit.user, sent, visit.text("id") or None))

    return visit.redirect(f"/new?source={saved[0].id}") if visit.attempt(save) else data(visit)


@router.post("/{id}/delete")
def delete(visit: SignedIn, id: str) -> Response:
    return visit.submit(lambda: visit.service.sources.delete(visit.user, id), "/data", data)
