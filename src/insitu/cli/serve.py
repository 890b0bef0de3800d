"""`insitu serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from insitu.errors import needing_extra
from insitu.service.settings import Policy, Settings


def _limit(text: str, least: int = 1) -> Any:
    return typer.Option(min=least, help=text)


def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs TLS or --public-url.")] = Settings.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = Settings.port,
    data_dir: Annotated[
        Path | None,
        typer.Option(help="Where the store, uploads and results are kept. [default: in your home]"),
    ] = None,
    store: Annotated[
        str | None, typer.Option(envvar="INSITU_STORE", help="A PostgreSQL URL, in place of SQLite.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    public_url: Annotated[str | None, typer.Option(help="The https:// address that users open.")] = None,
    proxy: Annotated[
        str, typer.Option(help="Whose X-Forwarded-For to believe, with --public-url.")
    ] = Settings.proxy,
    workers: Annotated[int, _limit("How many jobs run at once.")] = Settings.workers,
    policy: Annotated[Policy, typer.Option(help="Which queued job starts next.")] = Settings.policy,
    job_seconds: Annotated[float, _limit("A job's time limit.")] = Settings.job_seconds,
    job_memory_mb: Annotated[int, _limit("A worker's memory limit.", 512)] = Settings.job_memory_mb,
    upload_mb: Annotated[int, _limit("The largest upload.")] = Settings.upload_mb,
    storage_mb: Annotated[int, _limit("For one user's uploads and results.")] = Settings.storage_mb,
    queue: Annotated[int, _limit("The most queued jobs.")] = Settings.queue,
    queue_per_user: Annotated[int, _limit("The most queued jobs of one user.")] = Settings.queue_per_user,
    recover: Annotated[
        bool, typer.Option("--recover", help="Print a one-time link that creates or resets an administrator.")
    ] = False,
) -> None:
    """Start the web app and its REST API."""
    chosen: Any = {name: value for name, value in locals().items() if name != "recover"}
    folder = (data_dir or Path(typer.get_app_dir("insitu"), "service")).expanduser().resolve()
    settings = Settings(**chosen | {"data_dir": folder})
    with needing_extra("service"):
        from insitu.service import server

    server.serve(settings, recover)
