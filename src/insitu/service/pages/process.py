"""The page on which a process is put together, estimated and run.

The form holds all of the state. Whenever the source, table or algorithm changes, it is sent and drawn again.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, Response
from starlette.datastructures import FormData

from insitu.algorithms.parameters import Parameter, parameters_of
from insitu.algorithms.registry import algorithm_named
from insitu.errors import ParameterError
from insitu.records import to_plain
from insitu.service import schemas as s
from insitu.service.catalogue import algorithms
from insitu.service.jobs import ROWS_STAY
from insitu.service.pages.visit import SignedIn, Visit
from insitu.tables.spec import Spec

router = APIRouter()


@dataclass(frozen=True)
class Control:
    """How the form asks for a parameter."""

    name: str
    label: str
    help: str
    default: str
    choices: list[str]

    @classmethod
    def of(cls, algorithm: str, parameter: Parameter) -> "Control":
        schema = parameter.schema
        choices = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
        default = "" if schema["default"] in (None, []) else _typed(schema["default"])
        return cls(
            f"{algorithm}.{parameter.name}", parameter.name, parameter.help, default, [*map(_typed, choices)]
        )


@dataclass
class Choice:
    """A source and a table of it, as a form has them."""

    sources: list[s.SourceInfo]
    source: s.SourceInfo
    tables: list[str] = field(default_factory=list)
    table: str | None = None
    info: s.TableInfo | None = None


def choose_table(visit: Visit, source_id: str, table: str) -> Choice:
    """A database that cannot be reached becomes the page's error, and the rest of the form still shows."""
    sources, user = visit.service.sources, visit.user
    saved = sources.of(user)
    choice = Choice(saved, next((one for one in saved if one.id == source_id), saved[-1]))

    def inspect() -> None:
        choice.tables = sources.tables(user, choice.source.id)
        choice.table = table if table in choice.tables else None
        if choice.table or not choice.source.is_database:
            choice.info = sources.columns(user, choice.source.id, choice.table)

    visit.attempt(inspect)
    return choice


@router.get("/new")
def new_process(visit: SignedIn, source: str = "example", like: str | None = None) -> Response:
    earlier = like and visit.service.jobs.detail(visit.user, like).request
    if earlier and "algorithm" in earlier:
        sent = s.Fitting(**earlier)
        table = choose_table(visit, sent.source, sent.table or "").info
        visit.form = _filled(sent, [column.name for column in table.columns] if table else [])
    else:
        visit.form = FormData(source=source, target="price" if source == "example" else "")
    return _form(visit)


@router.post("/new")
def send_process(visit: SignedIn) -> Response:
    jobs, action, made = visit.service.jobs, visit.text("action"), []
    if action == "run" and visit.attempt(lambda: made.append(jobs.submit(visit.user, _fitting(visit)))):
        return visit.redirect(f"/jobs/{made[0].id}")
    suggestions = []
    if action == "suggest":
        visit.attempt(lambda: suggestions.append(jobs.suggest(visit.user, _fitting(visit))))
    return _form(visit, *suggestions)


def _form(visit: Visit, suggestion: s.SuggestionInfo | None = None) -> Response:
    choice = choose_table(visit, visit.text("source"), visit.text("table"))
    algorithm = algorithm_named(visit.text("algorithm") or next(iter(algorithms())))
    is_same_table = visit.text("shown") == f"{choice.source.id}/{choice.table or ''}"
    return visit.page(
        "new",
        choice=choice,
        algorithms=algorithms(),
        algorithm=algorithm,
        controls=[Control.of(algorithm.name, one) for one in parameters_of(algorithm).values()],
        help={name: one.help for name, one in parameters_of(Spec).items()}
        | {name: one.description for name, one in s.Fitting.model_fields.items()},
        unused=set(_unused(visit)) if is_same_table else set(),
        categorical=set(visit.texts("categorical")) if is_same_table else set(),
        suggestion=suggestion,
        rows_stay=ROWS_STAY,
    )


def _unused(visit: Visit) -> list[str]:
    used = set(visit.texts("use"))
    return [name for name in visit.texts("column") if name not in used]


def _fitting(visit: Visit) -> s.Fitting:
    """Unticked columns are excluded, so that those which the model cannot use are still left out by themselves."""
    algorithm = algorithm_named(visit.text("algorithm"))
    if not visit.texts("column"):
        raise ParameterError("Choose a table first.")
    options: dict[str, Any] = {name: visit.text(name) for name in ("target", "weights", "missing")}
    options |= {name: [*filter(None, visit.texts(name))] for name in ("categorical", "by")} | {
        "exclude": _unused(visit)
    }
    options = {name: value for name, value in options.items() if value}
    for name, parameter in parameters_of(algorithm).items():
        if text := visit.text(f"{algorithm.name}.{name}").strip():
            options[name] = parameter.parse(text)
    return visit.sent(s.Fitting, options=to_plain(options))


def _filled(sent: s.Fitting, columns: list[str]) -> FormData:
    """The inverse of `_fitting`."""
    fields = [
        (name, str(value)) for name, value in sent.model_dump(exclude={"options"}, exclude_none=True).items()
    ]
    fields.append(("shown", f"{sent.source}/{sent.table or ''}"))
    model, spec = algorithm_named(sent.algorithm).from_options(sent.options)
    fields += [
        (f"{model.name}.{name}", _typed(sent.options[name]))
        for name in model.get_params()
        if name in sent.options
    ]
    fields += [(name, getattr(spec, name) or "") for name in ("target", "weights", "missing")]
    fields += [("column", name) for name in columns]
    fields += [("use", name) for name in (*spec.candidates(columns), spec.target or "")]
    fields += [(role, name) for role in ("categorical", "by") for name in getattr(spec, role)]
    return FormData([*fields])


def _typed(value: object) -> str:
    """As a user would type it."""
    return value if isinstance(value, str) else json.dumps(value)
