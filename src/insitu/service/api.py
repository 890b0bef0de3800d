"""The REST API. It takes only personal tokens, never cookies, so another site cannot make a browser call it."""

from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from insitu.service import schemas as s
from insitu.service import web
from insitu.service.catalogue import algorithms, options_schema
from insitu.service.errors import NotSignedIn
from insitu.service.store import User
from insitu.service.web import Address, Download, Parts

_Bearer: TypeAlias = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _caller(service: Parts, bearer: _Bearer) -> User:
    if bearer and (user := service.accounts.holder(bearer.credentials, is_session=False)):
        return user
    raise NotSignedIn("This needs a valid personal token, sent as 'Authorization: Bearer TOKEN'.")


Caller: TypeAlias = Annotated[User, Depends(_caller)]

router = APIRouter(
    prefix="/api",
    responses={"4XX": {"model": s.Problem, "description": "A refusal, with its reason"}},
    generate_unique_id_function=lambda route: route.name,
)
ACCOUNT: dict[str, Any] = {"tags": ["Account"]}
DATA: dict[str, Any] = {"tags": ["Data"]}
JOBS: dict[str, Any] = {"tags": ["Jobs"]}
ADMIN: dict[str, Any] = {"tags": ["Administration"]}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_FILE: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"*/*": _BYTES}}}}


@router.get("/algorithms", **JOBS)
def list_algorithms(user: Caller) -> list[s.AlgorithmInfo]:
    """The algorithms, and the options that each takes."""
    return [
        s.AlgorithmInfo(name=name, title=one.title, target=one.needs.target, options=options_schema(one))
        for name, one in algorithms().items()
    ]


@router.post("/suggestions", **JOBS)
def suggest(service: Parts, user: Caller, sent: s.Fitting) -> s.SuggestionInfo:
    """Each mode's estimated time, bytes moved and cost, and which is best."""
    return service.jobs.suggest(user, sent)


@router.post("/jobs", status_code=201, **JOBS)
def submit_job(service: Parts, user: Caller, sent: s.Fitting) -> s.JobInfo:
    """Queue a fit."""
    return service.jobs.submit(user, sent)


@router.get("/jobs", **JOBS)
def list_jobs(
    service: Parts,
    user: Caller,
    state: s.State | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[s.JobInfo]:
    """Your jobs and those shared with you, newest first."""
    return service.jobs.of(user, state, limit, offset)


@router.get("/jobs/{id}", **JOBS)
def get_job(service: Parts, user: Caller, id: str) -> s.JobDetail:
    """A job's state, place in the queue, progress and measures."""
    return service.jobs.detail(user, id)


@router.delete("/jobs/{id}", status_code=204, **JOBS)
def delete_job(service: Parts, user: Caller, id: str) -> None:
    """Cancel a job, and delete it with its results."""
    service.jobs.delete(user, id)


@router.post("/jobs/{id}/cancel", **JOBS)
def cancel_job(service: Parts, user: Caller, id: str) -> s.JobInfo:
    """Stop a job and its query. One that has ended stays as it is."""
    return service.jobs.cancel(user, id)


@router.post("/jobs/{id}/rerun", status_code=201, **JOBS)
def rerun_job(service: Parts, user: Caller, id: str) -> s.JobInfo:
    """Queue a new job with the same request."""
    return service.jobs.rerun(user, id)


@router.post("/jobs/{id}/score", status_code=201, **JOBS)
def score_table(service: Parts, user: Caller, id: str, sent: s.Scoring) -> s.JobInfo:
    """Queue the scoring of a table with this job's model."""
    return service.jobs.score(user, id, sent)


@router.put("/jobs/{id}/shares", **JOBS)
def share_job(service: Parts, user: Caller, id: str, sent: s.Sharing) -> s.JobDetail:
    """Name the users who may see a finished job."""
    return service.jobs.share(user, id, sent)


@router.get("/jobs/{id}/sql", **JOBS, **_FILE)
def download_sql(
    service: Parts, user: Caller, id: str, dialect: s.SqlDialect = "postgres", table: s.Name = "data"
) -> Response:
    """A SELECT that scores a table without insitu."""
    return web.download_sql(service, user, id, dialect, table)


@router.get("/jobs/{id}/files/{what}", **JOBS, **_FILE)
def download(service: Parts, user: Caller, id: str, what: Download) -> Response:
    """The model as JSON, the report as HTML, or a scoring job's rows."""
    return web.download(service, user, id, what)


@router.get("/sources", **DATA)
def list_sources(service: Parts, user: Caller) -> list[s.SourceInfo]:
    """Your connections and uploads, and the example."""
    return service.sources.of(user)


@router.post(
    "/uploads",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}},
    **DATA,
)
async def upload_file(
    service: Parts,
    user: Caller,
    request: Request,
    sent: Annotated[web.Upload, Query()],  # type: ignore[valid-type]
) -> s.SourceInfo:
    """Upload a CSV, TSV, xlsx, Parquet or JSON Lines file, as the request's body."""
    upload: s.Named = sent
    await run_in_threadpool(service.sources.check_room, user)
    with service.sources.receiving(upload.name) as path:
        with path.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        return await run_in_threadpool(
            service.sources.add_upload, user, upload.name, path, web.reading_options(upload)
        )


@router.post("/connections", status_code=201, **DATA)
def add_connection(service: Parts, user: Caller, sent: s.NewConnection) -> s.SourceInfo:
    """Try a connection to a listed host, and save it."""
    return service.sources.save_connection(user, sent)


@router.put("/connections/{id}", **DATA)
def change_connection(service: Parts, user: Caller, id: str, sent: s.NewConnection) -> s.SourceInfo:
    """Replace a saved connection, as when its password has changed."""
    return service.sources.save_connection(user, sent, id)


@router.delete("/sources/{id}", status_code=204, **DATA)
def delete_source(service: Parts, user: Caller, id: str) -> None:
    """Delete a connection or an upload. Results stay."""
    service.sources.delete(user, id)


@router.get("/sources/{id}/tables", **DATA)
def list_tables(service: Parts, user: Caller, id: str) -> list[str]:
    """A database's tables and views."""
    return service.sources.tables(user, id)


@router.get("/sources/{id}/columns", **DATA)
def list_columns(service: Parts, user: Caller, id: str, table: s.Name | None = None) -> s.TableInfo:
    """A table's columns and their types, with a preview where rows may leave."""
    return service.sources.columns(user, id, table)


@router.post("/setup", status_code=201, **ACCOUNT)
def set_up(service: Parts, sent: s.Setup) -> s.IssuedToken:
    """Create the administrator, with the code from the first start's link."""
    return service.accounts.issue_token(service.accounts.set_up(sent), s.Named(name="Set-up"))


@router.post("/sign-in", status_code=201, **ACCOUNT)
def sign_in(service: Parts, address: Address, sent: s.SignIn) -> s.IssuedToken:
    """Get a personal token for a name and a password."""
    return service.accounts.issue_token(service.accounts.sign_in(sent, address), s.Named(name="Sign-in"))


@router.get("/me", **ACCOUNT)
def get_me(user: Caller) -> s.UserInfo:
    """Whom the token stands for."""
    return s.UserInfo.model_validate(user)


@router.put("/me/password", status_code=204, **ACCOUNT)
def change_password(service: Parts, user: Caller, address: Address, sent: s.PasswordChange) -> None:
    """Change your password, which signs out your browsers."""
    service.accounts.change_password(user, sent, address)


@router.get("/tokens", **ACCOUNT)
def list_tokens(service: Parts, user: Caller) -> list[s.TokenInfo]:
    """Your personal tokens."""
    return service.accounts.tokens(user)


@router.post("/tokens", status_code=201, **ACCOUNT)
def issue_token(service: Parts, user: Caller, sent: s.Named) -> s.IssuedToken:
    """Make another token."""
    return service.accounts.issue_token(user, sent)


@router.delete("/tokens/{id}", status_code=204, **ACCOUNT)
def revoke_token(service: Parts, user: Caller, id: str) -> None:
    """Revoke a token."""
    service.accounts.revoke_token(user, id)


@router.get("/users", **ADMIN)
def list_users(service: Parts, user: Caller) -> list[s.UserInfo]:
    """All users."""
    return service.accounts.users(user)


@router.post("/users", status_code=201, **ADMIN)
def add_user(service: Parts, user: Caller, sent: s.NewUser) -> s.UserInfo:
    """Add a user."""
    return service.accounts.add_user(user, sent)


@router.patch("/users/{id}", **ADMIN)
def change_user(service: Parts, user: Caller, id: str, sent: s.UserChange) -> s.UserInfo:
    """Disable, enable or promote a user, or reset their password."""
    return service.change_user(user, id, sent)


@router.get("/hosts", **ADMIN)
def list_hosts(service: Parts, user: Caller) -> list[s.HostInfo]:
    """The hosts that users may connect to. Any user may ask."""
    return service.rules.hosts()


@router.post("/hosts", status_code=201, **ADMIN)
def add_host(service: Parts, user: Caller, sent: s.NewHost) -> s.HostInfo:
    """List a host."""
    return service.rules.add_host(user, sent)


@router.patch("/hosts/{id}", **ADMIN)
def change_host(service: Parts, user: Caller, id: str, sent: s.HostChange) -> s.HostInfo:
    """Allow or forbid rows to leave a host."""
    return service.rules.change_host(user, id, sent)


@router.delete("/hosts/{id}", status_code=204, **ADMIN)
def remove_host(service: Parts, user: Caller, id: str) -> None:
    """Take a host off the list. Saved connections to it stop working."""
    service.rules.remove_host(user, id)


@router.get("/prices", **ADMIN)
def get_prices(service: Parts, user: Caller) -> s.PriceList:
    """What suggestions count money by. Any user may ask."""
    return service.rules.prices()


@router.put("/prices", **ADMIN)
def set_prices(service: Parts, user: Caller, sent: s.PriceList) -> s.PriceList:
    """Set the prices."""
    return service.rules.set_prices(user, sent)
