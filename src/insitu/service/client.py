"""Calling the REST API, for `insitu submit` and `insitu jobs`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from insitu import progress
from insitu.errors import FileError, InsituError, ParameterError, did_you_mean
from insitu.output import drafting
from insitu.service.settings import is_loopback


class Client:
    def __init__(self, server: str, token: str | None) -> None:
        if not token or not (token.isascii() and token.isprintable()):
            raise ParameterError("Make a token on the service's Account page, and set INSITU_TOKEN to it.")
        try:
            url = urlsplit(server)
            is_near = is_loopback(url.hostname or "")
            if url.scheme != "https" and not (url.scheme == "http" and is_near):
                raise ValueError("it must start with https://, or with http:// on this machine")
            self._http = httpx.Client(
                base_url=f"{server.rstrip('/')}/api",
                headers={"authorization": f"Bearer {token}"},
                timeout=httpx.Timeout(None, connect=10),
                trust_env=url.scheme == "https",  # a proxy must not see the token in the clear
            )
        except (ValueError, httpx.InvalidURL) as error:
            raise ParameterError(f"{server!r} cannot be the server's address: {error}.") from None
        self._server = server

    @contextmanager
    def _answer(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    response.read()
                    is_ours = response.headers.get("content-type") == "application/json"
                    status = f"{self._server} answered {response.status_code} {response.reason_phrase}."
                    raise InsituError((is_ours and response.json().get("detail")) or status)
                yield response
        except httpx.HTTPError as error:
            raise InsituError(f"Cannot reach the service at {self._server}: {error}.") from None

    def call(self, method: str, path: str, **request: Any) -> Any:
        with self._answer(method, path, **request) as response:
            return response.json() if response.read() else None

    def on_job(self, method: str, id: str, rest: str = "") -> Any:
        return self.call(method, _job_path(id) + rest)

    def download(self, id: str, what: str, file: Path, replace: bool) -> None:
        path = f"{_job_path(id)}/files/{what}"
        with self._answer("GET", path) as response, drafting(file, replace) as draft, draft.open("wb") as out:
            out.writelines(response.iter_bytes())

    def source(self, name: str, options: Mapping[str, Any]) -> str:
        """The id of a source: a file here, which is uploaded, or a saved one by its name or id."""
        if (path := Path(name)).is_file():
            try:
                with path.open("rb") as file:
                    return str(
                        self.call("POST", "/uploads", params={"name": path.name, **options}, content=file)[
                            "id"
                        ]
                    )
            except OSError as error:
                raise FileError(f"Cannot read {path}: {error.strerror}.") from None
        saved = self.call("GET", "/sources")
        for source in saved:
            if name in (source["id"], source["name"]):
                return str(source["id"])
        known = did_you_mean(name, [source["name"] for source in saved])
        raise ParameterError(f"The source is neither a file here nor one saved in the service. {known}")

    def wait(self, id: str) -> dict[str, Any]:
        """The job once it has finished. Raises if it ends in any other way."""
        pause = 0.03
        while (job := self.on_job("GET", id))["state"] in ("queued", "running"):
            stage = f"Queued, number {job['position']}" if job["position"] else job["stage"] or "Running"
            progress.report(stage, job["percent"] and job["percent"] / 100)
            time.sleep(pause := min(1.2 * pause, 1))
        if job["state"] != "finished":
            raise InsituError(job["error"] or f"Job {id} was cancelled.")
        return dict(job)


def _job_path(id: str) -> str:
    return f"/jobs/{quote(id, safe='')}"
