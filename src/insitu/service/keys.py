"""The service's secret key, which is kept apart from the store, and what is done with it."""

import hmac
from base64 import urlsafe_b64encode
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from insitu.output import drafting
from insitu.service.errors import Conflict


class Keys:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            with drafting(path, replace=False) as draft:
                draft.touch(mode=0o600)
                draft.write_bytes(Fernet.generate_key())
        secret = path.read_bytes()
        self._fernet = Fernet(urlsafe_b64encode(hmac.digest(secret, b"passwords", "sha256")))
        self._forms = hmac.digest(secret, b"forms", "sha256")

    def seal(self, password: str) -> str:
        return self._fernet.encrypt(password.encode()).decode()

    def unseal(self, sealed: str) -> str:
        try:
            return self._fernet.decrypt(sealed).decode()
        except InvalidToken:
            raise Conflict(
                "The service's key has changed since this connection was saved. Enter its password again."
            ) from None

    def csrf_token(self, cookie: str) -> str:
        """What a form must send back. Another site can neither read it nor work it out."""
        return hmac.digest(self._forms, cookie.encode(), "sha256").hex()
