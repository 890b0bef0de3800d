"""The list of jobs, and each job's page."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from markupsafe import Markup

from insitu.service import schemas as s
from insitu.service import tasks as t
from insitu.service import web
from insitu.service.pages.process import choose_table
from insitu.service.pages.visit import SignedIn

router = APIRouter()
PAGE_SIZE = 25


@router.get("/")
def home(visit: SignedIn) -> Response:
    return visit.redirect("/jobs" if visit.service.jobs.of(visit.user, limit=1) else "/new")


@router.get("/jobs")
def jobs(visit: SignedIn, page: Annotated[int, Query(ge=1, le=10**6)] = 1) -> Response:
    found = visit.service.jobs.of(visit.user, limit=PAGE_SIZE + 1, offset=(page - 1) * PAGE_SIZE)
    return visit.page("jobs", jobs=found[:PAGE_SIZE], page=page, has_more=len(found) > PAGE_SIZE)


@router.get("/jobs/{id}")
def job(visit: SignedIn, id: str) -> Response:
    detail = visit.service.jobs.detail(visit.user, id)
    # The report's renderer has escaped all that came from the table.
    report = detail.result and Markup(visit.service.jobs.read(visit.user, id, t.REPORT))
    return visit.page("job", job=detail, report=report)


@router.get("/jobs/{id}/sql")
def download_sql(
    visit: SignedIn, id: str, dialect: s.SqlDialect = "postgres", table: s.Name = "data"
) -> Response:
    return web.download_sql(visit.service, visit.user, id, dialect, table)


@router.get("/jobs/{id}/files/{what}")
def download(visit: SignedIn, id: str, what: web.Download) -> Response:
    return web.download(visit.service, visit.user, id, what)


@router.post("/jobs/{id}/cancel")
def cancel(visit: SignedIn, id: str) -> Response:
    visit.service.jobs.cancel(visit.user, id)
    return visit.redirect("/jobs" if visit.text("from") == "list" else f"/jobs/{id}")


@router.post("/jobs/{id}/rerun")
def rerun(visit: SignedIn, id: str) -> Response:
    made = []
    if visit.attempt(lambda: made.append(visit.service.jobs.rerun(visit.user, id))):
        return visit.redirect("/jobs" if visit.text("from") == "list" else f"/jobs/{made[0].id}")
    return job(visit, id)


@router.post("/jobs/{id}/delete")
def delete(visit: SignedIn, id: str) -> Response:
    visit.service.jobs.delete(visit.user, id)
    return visit.redirect("/jobs")


@router.post("/jobs/{id}/shares")
def share(visit: SignedIn, id: str) -> Response:
    return visit.submit(
        lambda: visit.service.jobs.share(visit.user, id, visit.sent(s.Sharing)),
        f"/jobs/{id}?done=shared",
        lambda visit: job(visit, id),
    )


@router.get("/jobs/{id}/score")
def scoring(visit: SignedIn, id: str) -> Response:
    visit.service.jobs.file(visit.user, id, t.MODEL)
    detail = visit.service.jobs.detail(visit.user, id)
    trained = detail.request or {}
    source, table = (
        visit.text(name) if visit.form else trained.get(name) or "" for name in ("source", "table")
    )
    return visit.page("score", job=detail, choice=choose_table(visit, source, table))


@router.post("/jobs/{id}/score")
def score(visit: SignedIn, id: str) -> Response:
    made = []

    def submit() -> None:
        keep = visit.texts("keep")
        sent = visit.sent(s.Scoring, keep=None if keep == visit.texts("column") else keep)
        made.append(visit.service.jobs.score(visit.user, id, sent))

    if visit.text("action") == "run" and visit.attempt(submit):
        return visit.redirect(f"/jobs/{made[0].id}")
    return scoring(visit, id)
