"""What the operator chooses when starting the service, and the limits that are fixed."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from insitu.errors import ParameterError

Policy: TypeAlias = Literal["fifo", "shortest", "round-robin"]

MB = 1 << 20
REQUEST_BYTES = MB
"""Of any request but an upload."""
SAVED_ITEMS = 500
"""Of one user's sources, and of their tokens."""
INSPECTION_SECONDS = 60
"""For what a user waits on: a list of tables, a preview, a suggestion."""
ESTIMATE_SECONDS = 4
"""After this long, a submission is queued without an estimate."""
SESSION_SECONDS = 14 * 24 * 3600


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    host: str = "127.0.0.1"
    port: int = 8000
    store: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    public_url: str | None = None
    proxy: str = "127.0.0.1"
    workers: int = 2
    policy: Policy = "fifo"
    job_seconds: float = 3600
    job_memory_mb: int = 4096
    upload_mb: int = 1024
    storage_mb: int = 10_240
    queue: int = 1000
    queue_per_user: int = 100

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ParameterError("TLS needs both --tls-cert and --tls-key.")
        if self.public_url:
            url = urlsplit(self.public_url)
            if url.scheme != "https" or not url.hostname or url.path.strip("/"):
                raise ParameterError("--public-url must be of the form https://host or https://host:port.")
        if not is_loopback(self.host) and not self.is_secure:
            raise ParameterError(
                f"On {self.host}, passwords would cross the network unencrypted. Give --tls-cert and --tls-key, "
                "or the https:// address of a reverse proxy as --public-url."
            )

    @property
    def is_secure(self) -> bool:
        """Whether browsers reach the service by HTTPS."""
        return bool(self.tls_cert or self.public_url)

    def answers_to(self, hostname: str) -> bool:
        """Without TLS to vouch for it, a strange name may be another site that has rebound itself to loopback."""
        return self.is_secure or is_loopback(hostname)

    @property
    def uploads(self) -> Path:
        return self.data_dir / "uploads"

    @property
    def results(self) -> Path:
        return self.data_dir / "results"

    @property
    def scratch(self) -> Path:
        """Work in progress, which is thrown away at each start."""
        return self.data_dir / ".insitu-scratch"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
