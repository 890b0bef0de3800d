"""The administrator's page: users, hosts and prices."""

from fastapi import APIRouter, Response

from insitu.service import schemas as s
from insitu.service.pages.visit import SignedIn

router = APIRouter(prefix="/admin")
SAVED = "/admin?done=saved"


@router.get("")
def admin(visit: SignedIn) -> Response:
    users, rules = visit.service.accounts.users(visit.user), visit.service.rules
    return visit.page("admin", users=users, hosts=rules.hosts(), prices=rules.prices())


@router.post("/users")
def add_user(visit: SignedIn) -> Response:
    return visit.submit(
        lambda: visit.service.accounts.add_user(visit.user, visit.sent(s.NewUser)), SAVED, admin
    )


@router.post("/users/{id}")
def change_user(visit: SignedIn, id: str) -> Response:
    return visit.submit(
        lambda: visit.service.change_user(visit.user, id, visit.sent(s.UserChange)), SAVED, admin
    )


@router.post("/hosts")
def add_host(visit: SignedIn) -> Response:
    return visit.submit(lambda: visit.service.rules.add_host(visit.user, visit.sent(s.NewHost)), SAVED, admin)


@router.post("/hosts/{id}")
def change_host(visit: SignedIn, id: str) -> Response:
    rules = visit.service.rules
    return visit.submit(lambda: rules.change_host(visit.user, id, visit.sent(s.HostChange)), SAVED, admin)


@router.post("/hosts/{id}/remove")
def remove_host(visit: SignedIn, id: str) -> Response:
    return visit.submit(lambda: visit.service.rules.remove_host(visit.user, id), SAVED, admin)


@router.post("/prices")
def set_prices(visit: SignedIn) -> Response:
    return visit.submit(
        lambda: visit.service.rules.set_prices(visit.user, visit.sent(s.PriceList)), SAVED, admin
    )
