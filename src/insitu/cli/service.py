"""`insitu serve`, and the commands that use a running service."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer
from typer.core import TyperGroup

from insitu.algorithms.metrics import metric_sections
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.algorithms.storage import load_model
from insitu.algorithms.validation import CrossValidation
from insitu.cli.app import as_command
from insitu.cli.flags import Folds, Json, Replace, SplitKey, SplitSeed, TestSize, flags_for, parsed, taking
from insitu.cli.source import FILE_FLAGS, file_options
from insitu.cli.terminal import note, print_json, print_sections, progress_bar
from insitu.errors import ParameterError, needing_extra
from insitu.output import check_writable
from insitu.placement.modes import Mode
from insitu.records import to_json, to_plain
from insitu.reports.blocks import Cell, Facts, Grid, Note
from insitu.service.settings import Policy, Settings
from insitu.tables.spec import Spec

if TYPE_CHECKING:
    from insitu.service.client import Client

SERVER = f"http://{Settings.host}:{Settings.port}"
Server: TypeAlias = Annotated[str, typer.Option(envvar="INSITU_SERVER", help="The service's address.")]
Token: TypeAlias = Annotated[str | None, typer.Option(envvar="INSITU_TOKEN", help="A personal token.")]
Wait: TypeAlias = Annotated[bool, typer.Option("--wait", help="Wait until the job has ended.")]
Output: TypeAlias = Annotated[
    Path | None, typer.Option("--output", "-o", help="Wait, and save the model (or the scores) here.")
]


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


class Submissions(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(ALGORITHMS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        algorithm = algorithm_named(cmd_name)
        own, of_fit = parameters_of(algorithm), parameters_of(Spec)

        @taking(flags_for({**of_fit, **own}), FILE_FLAGS)
        def command(
            source: Annotated[
                str, typer.Argument(help="A file to upload, a saved source's name, or 'example'.")
            ],
            table: Annotated[str | None, typer.Option(help="The table or view, in a database.")] = None,
            mode: Annotated[Mode, typer.Option(help="Where to run; 'auto' takes the suggestion.")] = "auto",
            test_size: TestSize = None,
            cv: Folds = None,
            key: SplitKey = None,
            split_seed: SplitSeed = 0,
            wait: Wait = False,
            output: Output = None,
            replace: Replace = False,
            server: Server = SERVER,
            token: Token = None,
            as_json: Json = False,
            **flags: Any,
        ) -> None:
            if output:
                check_writable(output, replace)
            options = parsed(own, flags) | {
                name: [part.strip() for part in text.split(",")] if name in Spec.LISTS else text
                for name in of_fit
                if (text := flags[name])
            }
            algorithm.from_options(options)  # a mistake is better found before an upload
            client = _client(server, token)
            request = {"source": client.source(source, file_options(flags)), "table": table, "mode": mode}
            validation = {"test_size": test_size, "cv": cv, "key": key, "split_seed": split_seed}
            body = request | validation | {"algorithm": algorithm.name, "options": options}
            job = client.call("POST", "/jobs", json=to_plain(body))
            if wait or output:
                note(f"Queued job {job['id']}.")
                _show(client, job["id"], True, output, replace, as_json)
            elif as_json:
                print_json(job)
            else:
                print(job["id"])

        command.__doc__ = f"{algorithm.title}."
        return as_command(cmd_name, command)


submit = typer.Typer(
    name="submit", cls=Submissions, no_args_is_help=True, add_completion=False, rich_markup_mode=None
)


@submit.callback()
def _submit() -> None:
    """Queue a fit in a running service, and print the job's id."""


def jobs(
    id: Annotated[str | None, typer.Argument(help="A job; without one, the latest are listed.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the job.")] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Queue it again, as a new job.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete it and its results.")] = False,
    wait: Wait = False,
    output: Output = None,
    html: Annotated[Path | None, typer.Option(help="Wait, and save the report here.")] = None,
    replace: Replace = False,
    limit: Annotated[int, typer.Option(help="How many to list.")] = 50,
    server: Server = SERVER,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List a service's jobs, or follow, fetch, cancel, rerun or delete one."""
    waits = bool(wait or output or html)
    if cancel + delete + (rerun or waits) > bool(id):
        raise ParameterError("Give a job's id, and one thing to do with it.")
    for path in filter(None, (output, html)):
        check_writable(path, replace)
    client = _client(server, token)
    if id is None:
        _list(client.call("GET", "/jobs", params={"limit": limit}), as_json)
    elif delete:
        client.on_job("DELETE", id)
        print_json({"deleted": id}) if as_json else note(f"Deleted job {id}.")
    else:
        if cancel or rerun:
            id = str(client.on_job("POST", id, "/cancel" if cancel else "/rerun")["id"])
        _show(client, id, waits, output, replace, as_json)
        if html:
            client.download(id, "report", html, replace)
            note(f"Wrote {html}.")


def _client(server: str, token: str | None) -> "Client":
    with needing_extra("service"):
        from insitu.service.client import Client
    return Client(server, token)


def _row(job: dict[str, Any]) -> dict[str, Cell]:
    state = {"queued": f"queued, no. {job['position']}", "running": f"running, {job['percent'] or 0}%"}
    return {
        "id": job["id"],
        "state": state.get(job["state"], job["state"]),
        "process": job["title"],
        "data": job["data"],
        "mode": job["mode"],
        "estimate_s": job["estimated_seconds"],
        "actual_s": job["seconds"],
    }


def _list(found: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(found)
    elif rows := [_row(job) for job in found]:
        print_sections(
            "", [Grid("", list(rows[0]), [list(row.values()) for row in rows], most=None, digits=2)]
        )
    else:
        note("There are no jobs.")


def _show(client: "Client", id: str, wait: bool, output: Path | None, replace: bool, as_json: bool) -> None:
    with progress_bar("Waiting"):
        job = client.wait(id) if wait else client.on_job("GET", id)
    if output:
        client.download(id, "model" if job["kind"] == "fit" else "scores", output, replace)
        note(f"Wrote {output}.")
    if as_json:
        print_json(job)
        return
    facts = {name: value for name, value in _row(job).items() if value is not None}
    print_sections("", [Facts(facts), *([Note(job["error"])] if job["error"] else [])])
    if job["state"] == "finished" and job["kind"] == "fit":
        model = load_model(to_json(client.on_job("GET", id, "/files/model")), "The service's model")
        print_sections(model.heading, model.sections(), gap=True)
        if held_out := job["result"].get("held_out"):
            print_sections("Held-out rows", metric_sections(held_out), gap=True)
        if crossed := job["result"].get("cross_validation"):
            folds = CrossValidation(crossed["folds"], passes=0)
            print_sections(folds.heading, folds.sections(), gap=True)
