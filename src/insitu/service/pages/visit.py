"""A browser's request: who is asking, the form that they sent, and the page that they get."""

import secrets
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar, get_origin
from urllib.parse import urlencode

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData

from insitu import limits
from insitu.errors import InsituError
from insitu.service.errors import Forbidden, NotSignedIn, status_of
from insitu.service.guards import UPLOADS
from insitu.service.pages import formats
from insitu.service.parts import Service
from insitu.service.schemas import explained
from insitu.service.settings import SESSION_SECONDS, address
from insitu.service.store import User
from insitu.tables.spec import split_names

M = TypeVar("M", bound=BaseModel)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("insitu.service"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    one.__name__: one for one in (formats.duration, formats.size, formats.money, formats.moment)
}
_TEMPLATES.filters["thousands"] = "{:,}".format
_TEMPLATES.globals["address"] = address


class Visit:
    def __init__(self, request: Request) -> None:
        self.request, self.form = request, FormData()
        self.service: Service = request.app.state.service
        self.cookie_name = "__Host-insitu" if self.service.settings.is_secure else "insitu"
        # A stranger gets a cookie too, which stands for nobody, so that the sign-in form has a CSRF token.
        self._sent_cookie = request.cookies.get(self.cookie_name)
        self.cookie = self._sent_cookie or secrets.token_urlsafe(32)
        self.error: str | None = None
        self.status = 200

    @cached_property
    def visitor(self) -> User | None:
        return self.service.accounts.holder(self.cookie, is_session=True)

    @property
    def user(self) -> User:
        if self.visitor is None:
            raise NotSignedIn("Sign in first.")
        return self.visitor

    @property
    def csrf(self) -> str:
        return self.service.keys.csrf_token(self.cookie)

    def sign_in(self, user: User) -> None:
        """With a new cookie, so that one planted beforehand is worth nothing."""
        self.service.accounts.end_session(self.cookie)
        self.cookie = self.service.accounts.start_session(user)

    def text(self, name: str) -> str:
        return "".join(self.texts(name)[:1])

    def texts(self, name: str) -> list[str]:
        """A browser sends a line break, as a spreadsheet's header may have, as CRLF."""
        return [value.replace("\r\n", "\n") for value in self.form.getlist(name) if isinstance(value, str)]

    def listed(self, name: str) -> list[str]:
        """A field that holds a list with commas."""
        return split_names(",".join(self.texts(name)))

    def sent(self, model: type[M], **given: Any) -> M:
        """The form as one of the API's requests. An empty field is one that was left out."""
        values = {
            name: self.listed(name) if get_origin(field.annotation) is list else self.text(name)
            for name, field in model.model_fields.items()
            if self.text(name) or field.is_required()
        }
        return model(**values | given)

    def attempt(self, action: Callable[[], object]) -> bool:
        """Whether the action was done. If not, the page will say why, and its form keeps what was typed."""
        try:
            action()
        except ValidationError as error:
            self.status, self.error = 422, explained(error.errors())
        except InsituError as error:
            self.status, self.error = status_of(error), str(error)
        else:
            return True
        return False

    def submit(
        self, action: Callable[[], object], then: str, otherwise: Callable[["Visit"], Response]
    ) -> Response:
        return self.redirect(then) if self.attempt(action) else otherwise(self)

    def page(self, template: str, **context: Any) -> Response:
        html = _TEMPLATES.get_template(f"{template}.html").render(visit=self, **context)
        return self._with_cookie(HTMLResponse(html, self.status))

    def redirect(self, url: str) -> Response:
        return self._with_cookie(RedirectResponse(url, 303))

    def _with_cookie(self, response: Response) -> Response:
        if self.cookie != self._sent_cookie:
            secure = self.service.settings.is_secure
            response.set_cookie(self.cookie_name, self.cookie, SESSION_SECONDS, secure=secure, httponly=True)
        return response


async def _arriving(request: Request) -> Visit:
    return Visit(request)


def _known(visit: Annotated[Visit, Depends(_arriving)]) -> Visit:
    _ = visit.user
    return visit


async def _with_form(visit: Annotated[Visit, Depends(_arriving)]) -> AsyncIterator[Visit]:
    """Every POST passes here, so none goes unchecked."""
    request = visit.request
    if request.method != "POST":
        yield visit
        return
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Forbidden("This form came from another site.")
    is_upload = request.url.path in UPLOADS
    async with request.form(
        max_files=int(is_upload), max_fields=50 if is_upload else 5 * limits.COLUMNS
    ) as visit.form:
        if not secrets.compare_digest(visit.text("csrf").encode(errors="replace"), visit.csrf.encode()):
            raise Forbidden("This form has expired. Go back, reload the page, and send it again.")
        yield visit


async def _of_a_user(
    _: Annotated[Visit, Depends(_known)], visit: Annotated[Visit, Depends(_with_form)]
) -> Visit:
    """In this order, so that a stranger's upload is never read."""
    return visit


Anyone: TypeAlias = Annotated[Visit, Depends(_with_form)]
SignedIn: TypeAlias = Annotated[Visit, Depends(_of_a_user)]


def refusal_page(request: Request, status: int, reason: str) -> Response:
    visit = Visit(request)
    if status == 401:
        wanted = request.url.path if request.method == "GET" else "/"
        return visit.redirect("/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'next': wanted})}")
    visit.status = status
    return visit.page("refusal", reason=reason)
