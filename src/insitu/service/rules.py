"""What the administrator decides: which hosts users may connect to, whether rows leave them, and prices."""

import sqlalchemy as sa

from insitu.service import schemas as s
from insitu.service.accounts import require_admin
from insitu.service.errors import Conflict, Forbidden
from insitu.service.settings import address
from insitu.service.store import Host, Preference, Store, User, find


class Rules:
    def __init__(self, store: Store) -> None:
        self.store = store

    def hosts(self) -> list[s.HostInfo]:
        with self.store() as db:
            listed = db.scalars(sa.select(Host).order_by(Host.host, Host.port))
            return [s.HostInfo.model_validate(host) for host in listed]

    def listed(self, host: str, port: int) -> Host:
        """Asked at every use of a connection, so that a change of the list holds for saved ones too."""
        with self.store() as db:
            if found := db.scalar(sa.select(Host).filter_by(host=host, port=port)):
                return found
        raise Forbidden(f"{address(host, port)} is not a listed host. An administrator can add it.")

    def add_host(self, admin: User, sent: s.NewHost) -> s.HostInfo:
        require_admin(admin)
        host = Host(**sent.model_dump())
        try:
            with self.store.begin() as db:
                db.add(host)
        except sa.exc.IntegrityError:
            raise Conflict(f"{address(sent.host, sent.port)} is already listed.") from None
        return s.HostInfo.model_validate(host)

    def change_host(self, admin: User, id: str, sent: s.HostChange) -> s.HostInfo:
        require_admin(admin)
        with self.store.begin() as db:
            host = find(db, Host, id)
            host.rows_may_leave = sent.rows_may_leave
        return s.HostInfo.model_validate(host)

    def remove_host(self, admin: User, id: str) -> None:
        require_admin(admin)
        with self.store.begin() as db:
            db.delete(find(db, Host, id))

    def prices(self) -> s.PriceList:
        with self.store() as db:
            stored = db.get(Preference, "prices")
        return s.PriceList(**stored.value if stored else {})

    def set_prices(self, admin: User, sent: s.PriceList) -> s.PriceList:
        require_admin(admin)
        with self.store.begin() as db:
            db.merge(Preference(name="prices", value=sent.model_dump()))
        return sent
