"""Users, their passwords, and the sessions and tokens that stand for them."""

import hashlib
import secrets
import threading
import time

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy.orm import Session

from insitu import limits
from insitu.service import schemas as s
from insitu.service.errors import Conflict, Forbidden, NotSignedIn
from insitu.service.settings import SAVED_ITEMS, SESSION_SECONDS
from insitu.service.store import Store, Token, User, count, find
from insitu.service.throttle import Throttle

_HASHER = PasswordHasher()
# Each hash takes 64 MB and a core, so a crowd at the door must wait its turn.
_HASHING = threading.Semaphore(2)


class Accounts:
    def __init__(self, store: Store) -> None:
        self.store, self._throttle, self._lock = store, Throttle(), threading.Lock()
        self._decoy = _hashed(secrets.token_hex())
        with store() as db:
            self.is_new = not count(db, User)
        self.setup_code: str | None = None

    def open_setup(self) -> str:
        """A code that makes one administrator. Only whoever started the service sees it."""
        self.setup_code = secrets.token_urlsafe(24)
        return self.setup_code

    def check_setup(self, code: str) -> None:
        if not self.setup_code or not secrets.compare_digest(_digest(code), _digest(self.setup_code)):
            raise Forbidden("This link has been used, or is from an earlier start of the service.")

    def set_up(self, sent: s.Setup) -> User:
        """Create the administrator, or recover the account of that name."""
        with self._lock:
            self.check_setup(sent.code)
            with self.store.begin() as db:
                user = db.scalar(sa.select(User).filter_by(name=sent.name)) or User(name=sent.name)
                user.password_hash, user.is_admin, user.is_disabled = _hashed(sent.password), True, False
                db.add(user)
                db.flush()
                _revoke_all(db, user)
            self.setup_code, self.is_new = None, False
        return user

    def sign_in(self, sent: s.SignIn, address: str) -> User:
        with self._throttle.guess(sent.name, address):
            with self.store() as db:
                user = db.scalar(sa.select(User).filter_by(name=sent.name, is_disabled=False))
            # An unknown name takes as long to refuse as a wrong password.
            if not _matches(user.password_hash if user else self._decoy, sent.password) or not user:
                raise NotSignedIn("The name or the password is wrong.")
        return user

    def change_password(self, user: User, sent: s.PasswordChange, address: str) -> None:
        """Ends the user's sessions. Their tokens are theirs to revoke."""
        with self._throttle.guess(user.name, address):
            if not _matches(user.password_hash, sent.current):
                raise Forbidden("The current password is wrong.")
        hashed = _hashed(sent.password)
        with self.store.begin() as db:
            find(db, User, user.id).password_hash = hashed
            _revoke_all(db, user, Token.name.is_(None))

    def users(self, admin: User) -> list[s.UserInfo]:
        require_admin(admin)
        with self.store() as db:
            return [
                s.UserInfo.model_validate(user) for user in db.scalars(sa.select(User).order_by(User.name))
            ]

    def add_user(self, admin: User, sent: s.NewUser) -> s.UserInfo:
        require_admin(admin)
        user = User(name=sent.name, password_hash=_hashed(sent.password), is_admin=sent.is_admin)
        try:
            with self.store.begin() as db:
                db.add(user)
        except sa.exc.IntegrityError:
            raise Conflict(f"There is already a user named {sent.name}.") from None
        return s.UserInfo.model_validate(user)

    def change_user(self, admin: User, id: str, sent: s.UserChange) -> s.UserInfo:
        require_admin(admin)
        if id == admin.id and (sent.is_disabled or sent.is_admin is False):
            raise Conflict("You cannot disable or demote yourself. Another administrator can.")
        hashed = sent.password and _hashed(sent.password)
        with self.store.begin() as db:
            user = find(db, User, id)
            user.password_hash = hashed or user.password_hash
            for name, value in sent.model_dump(exclude={"password"}, exclude_none=True).items():
                setattr(user, name, value)
            if hashed or sent.is_disabled:
                _revoke_all(db, user)
        return s.UserInfo.model_validate(user)

    def start_session(self, user: User) -> str:
        """The secret for the browser's cookie."""
        secret, now = secrets.token_urlsafe(32), time.time()
        with self.store.begin() as db:
            db.execute(sa.delete(Token).where(Token.expires < now))
            db.add(Token(owner_id=user.id, digest=_digest(secret), expires=now + SESSION_SECONDS))
        return secret

    def end_session(self, secret: str) -> None:
        with self.store.begin() as db:
            db.execute(sa.delete(Token).filter_by(digest=_digest(secret), name=None))

    def holder(self, secret: str, is_session: bool) -> User | None:
        """Whom a session's cookie, or a personal token, stands for."""
        now = time.time()
        with self.store.begin() as db:
            token = db.scalar(sa.select(Token).filter_by(digest=_digest(secret)))
            if not token or token.owner.is_disabled or (token.expires is not None) != is_session:
                return None
            if token.expires is None and (token.last_used or 0) < now - 60:
                db.execute(sa.update(Token).filter_by(id=token.id).values(last_used=now))
            return token.owner if token.expires is None or token.expires > now else None

    def tokens(self, user: User) -> list[s.TokenInfo]:
        query = sa.select(Token).where(Token.owner_id == user.id, Token.name.is_not(None))
        with self.store() as db:
            return [s.TokenInfo.model_validate(token) for token in db.scalars(query.order_by(Token.created))]

    def issue_token(self, user: User, sent: s.Named) -> s.IssuedToken:
        limits.check(len(self.tokens(user)) + 1, SAVED_ITEMS, "tokens", "Revoke some.")
        secret = "insitu_" + secrets.token_urlsafe(32)
        token = Token(owner_id=user.id, digest=_digest(secret), name=sent.name)
        with self.store.begin() as db:
            db.add(token)
        return s.IssuedToken(id=token.id, token=secret)

    def revoke_token(self, user: User, id: str) -> None:
        with self.store.begin() as db:
            db.delete(find(db, Token, id, Token.owner_id == user.id))


def require_admin(user: User) -> None:
    if not user.is_admin:
        raise Forbidden("Only an administrator can do this.")


def _revoke_all(db: Session, user: User, *conditions: sa.ColumnElement[bool]) -> None:
    db.execute(sa.delete(Token).where(Token.owner_id == user.id, *conditions))


def _digest(secret: str) -> str:
    """Tokens are random, so a fast hash hides them as well as a slow one."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _hashed(password: str) -> str:
    with _HASHING:
        return _HASHER.hash(password)


def _matches(hashed: str, password: str) -> bool:
    try:
        with _HASHING:
            return _HASHER.verify(hashed, password)
    except VerificationError:
        return False
