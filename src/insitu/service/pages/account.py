"""Signing in, a user's password and tokens, and the API's reference."""

import re

from fastapi import APIRouter, Response

from insitu.service import schemas as s
from insitu.service.pages.visit import Anyone, SignedIn
from insitu.service.web import Address

router = APIRouter()


@router.get("/setup")
def setup(visit: Anyone, code: str = "") -> Response:
    code = code or visit.text("code")
    visit.service.accounts.check_setup(code)
    return visit.page("setup", code=code)


@router.post("/setup")
def set_up(visit: Anyone) -> Response:
    return visit.submit(
        lambda: visit.sign_in(visit.service.accounts.set_up(visit.sent(s.Setup))), "/new", setup
    )


@router.get("/sign-in")
def door(visit: Anyone, next: str = "") -> Response:
    return visit.page("sign_in", next=next or visit.text("next"))


@router.post("/sign-in")
def sign_in(visit: Anyone, address: Address) -> Response:
    wanted = visit.text("next") if re.fullmatch(r"(/[\w-]+)+", visit.text("next")) else "/"
    accounts = visit.service.accounts
    return visit.submit(lambda: visit.sign_in(accounts.sign_in(visit.sent(s.SignIn), address)), wanted, door)


@router.post("/sign-out")
def sign_out(visit: SignedIn) -> Response:
    visit.service.accounts.end_session(visit.cookie)
    return visit.redirect("/sign-in")


@router.get("/account")
def account(visit: SignedIn) -> Response:
    return _account(visit, [])


def _account(visit: SignedIn, issued: list[s.IssuedToken]) -> Response:
    return visit.page("account", tokens=visit.service.accounts.tokens(visit.user), issued=issued)


@router.post("/account/password")
def change_password(visit: SignedIn, address: Address) -> Response:
    def change() -> None:
        visit.service.accounts.change_password(visit.user, visit.sent(s.PasswordChange), address)
        visit.sign_in(visit.user)

    return visit.submit(change, "/account?done=password", account)


@router.post("/account/tokens")
def issue_token(visit: SignedIn) -> Response:
    issued: list[s.IssuedToken] = []
    visit.attempt(lambda: issued.append(visit.service.accounts.issue_token(visit.user, visit.sent(s.Named))))
    return _account(visit, issued)


@router.post("/account/tokens/{id}/revoke")
def revoke_token(visit: SignedIn, id: str) -> Response:
    return visit.submit(lambda: visit.service.accounts.revoke_token(visit.user, id), "/account", account)


@router.get("/reference")
def reference(visit: SignedIn) -> Response:
    document = visit.request.app.openapi()
    groups: dict[str, list[dict[str, object]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            model = document["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]] if body else {}
            fields = {
                one["name"]: one["schema"] for one in operation.get("parameters", []) if one["in"] == "query"
            }
            entry = {"method": method.upper(), "path": path, "text": operation["description"]}
            groups.setdefault(operation["tags"][0], []).append(
                entry | {"fields": fields | model.get("properties", {})}
            )
    return visit.page("reference", groups=groups)
