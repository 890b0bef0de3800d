"""`insitu submit` and `insitu jobs`: the commands that use a running service."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.storage import load_model
from insitu.algorithms.validation import validated_report
from insitu.cli.algorithms import Algorithm, command_per_algorithm, spec_options
from insitu.cli.flags import Folds, Json, Replace, SplitKey, SplitSeed, TestSize, flags_for, parsed, taking
from insitu.cli.source import FILE_FLAGS, file_options
from insitu.cli.terminal import note, print_json, print_sections, progress_bar
from insitu.errors import ParameterError, needing_extra
from insitu.output import check_writable
from insitu.placement.modes import Mode
from insitu.records import to_json, to_plain
from insitu.reports.blocks import Cell, Facts, Grid, Note
from insitu.service.settings import Settings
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


def _submission(algorithm: Algorithm) -> Callable[..., None]:
    own = parameters_of(algorithm)

    @taking(flags_for({**parameters_of(Spec), **own}), FILE_FLAGS)
    def command(
        source: Annotated[str, typer.Argument(help="A file to upload, a saved source's name, or 'example'.")],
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
        options = parsed(own, flags) | spec_options(flags)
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

    return command


submit = command_per_algorithm(
    "submit", "Queue a fit in a running service, and print the job's id.", _submission
)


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
        for part in validated_report(model, job["result"]):
            print_sections(*part, gap=True)
