"""What users send and what they get back, through the API and the pages alike."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from insitu.placement.modes import Mode
from insitu.service.catalogue import algorithms, options_schema


def _text(least: int, most: int, pattern: str = r"^[^\x00-\x1f\x7f]*$", **more: Any) -> StringConstraints:
    return StringConstraints(min_length=least, max_length=most, pattern=pattern, **more)


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    """Python's JSON parser lets through NaN and half characters, which no store or response can hold."""
    try:
        if msgspec.json.decode(msgspec.json.encode(options)) == options:
            return options
    except RecursionError:
        pass
    raise ValueError("must be plain JSON")


Label: TypeAlias = Annotated[str, _text(1, 200, strip_whitespace=True)]
Name: TypeAlias = Annotated[str, _text(1, 1000, r"^[^\x00]*$")]
UserName: TypeAlias = Annotated[
    str, _text(1, 100, r"^[A-Za-z0-9][A-Za-z0-9._@+-]*$", strip_whitespace=True, to_lower=True)
]
AnyPassword: TypeAlias = Annotated[str, _text(0, 4096, r"^[^\x00]*$")]
NewPassword: TypeAlias = Annotated[AnyPassword, StringConstraints(min_length=10)]
# One name or address: no socket path, no list of hosts, nothing that a URL gives a meaning to.
HostName: TypeAlias = Annotated[
    str,
    _text(1, 253, r"^([A-Za-z0-9][A-Za-z0-9._-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)$", to_lower=True),
]
Port: TypeAlias = Annotated[int, Field(ge=1, le=65535)]
Price: TypeAlias = Annotated[float, Field(ge=0, le=1e9)]
EngineKind: TypeAlias = Literal["postgresql", "spark"]
State: TypeAlias = Literal["queued", "running", "finished", "failed", "cancelled"]
SqlDialect: TypeAlias = Literal["postgres", "duckdb", "spark"]


class Sent(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Shown(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Problem(Shown):
    detail: str


class SignIn(Sent):
    name: Annotated[str, _text(0, 100, strip_whitespace=True, to_lower=True)]
    password: AnyPassword


class Setup(Sent):
    code: Label
    name: UserName
    password: NewPassword


class NewUser(Sent):
    name: UserName
    password: NewPassword
    is_admin: bool = False


class UserChange(Sent):
    password: NewPassword | None = Field(None, description="Also ends the user's sessions and tokens.")
    is_admin: bool | None = None
    is_disabled: bool | None = None


class PasswordChange(Sent):
    current: AnyPassword
    password: NewPassword


class UserInfo(Shown):
    id: str
    name: str
    is_admin: bool
    is_disabled: bool


class Named(Sent):
    name: Label


class TokenInfo(Shown):
    id: str
    name: str
    created: datetime
    last_used: datetime | None


class IssuedToken(Shown):
    id: str
    token: str = Field(description="Shown only once.")


class HostChange(Sent):
    rows_may_leave: bool = Field(False, description="Allows previews, cloud mode and downloads of scores.")


class NewHost(HostChange):
    kind: EngineKind = "postgresql"
    host: HostName
    port: Port


class HostInfo(Shown):
    id: str
    kind: EngineKind
    host: str
    port: int
    rows_may_leave: bool


class PriceList(Sent):
    currency: Annotated[str, _text(1, 8)] = "USD"
    database_per_hour: Price = 0
    caller_per_hour: Price = Field(0, description="An hour of the service's own computing.")
    per_gb: Price = Field(0, description="A gigabyte that leaves a database.")


class NewConnection(Sent):
    name: Label
    host: HostName
    port: Port
    database: Annotated[str, _text(0, 200)] = Field("", description="For PostgreSQL.")
    user: Annotated[str, _text(0, 200)] = ""
    password: AnyPassword = Field("", description="For Spark Connect, the token, if it needs one.")


class SourceInfo(Shown):
    id: str
    kind: EngineKind | Literal["upload", "example"]
    name: str
    host: str | None = None
    port: int | None = None
    database: str | None = None
    user: str | None = None
    rows: int | None = None
    bytes: int = 0
    notes: list[str] = []

    @property
    def is_database(self) -> bool:
        return self.host is not None


class ColumnInfo(Shown):
    name: str
    kind: str
    preview: list[str | None] | None = Field(description="The first values, where rows may leave.")


class TableInfo(Shown):
    estimated_rows: int
    rows_may_leave: bool
    columns: list[ColumnInfo]


class AlgorithmInfo(Shown):
    name: str
    title: str
    target: Literal["number", "class"] | None
    options: dict[str, Any] = Field(description="The JSON Schema of a job's options.")


class OnTable(Sent):
    source: Label = Field(description="A source's id.", examples=["example"])
    table: Name | None = Field(None, description="The table or view, where the source is a database.")


def _by_algorithm(schema: dict[str, Any]) -> None:
    schema["properties"]["algorithm"]["enum"] = list(algorithms())
    schema["oneOf"] = [
        {"properties": {"algorithm": {"const": name}, "options": options_schema(algorithm)}}
        for name, algorithm in algorithms().items()
    ]
    schema["examples"] = [{"source": "example", "algorithm": "linear", "options": {"target": "price"}}]


class Fitting(OnTable):
    model_config = ConfigDict(json_schema_extra=_by_algorithm)
    algorithm: Label
    options: Annotated[dict[str, Any], AfterValidator(_plain)] = Field(
        {}, description="The target, the columns and the algorithm's parameters."
    )
    mode: Mode = Field("auto", description="Where to run; 'auto' takes the suggestion.")
    test_size: float | None = Field(
        None, gt=0, lt=1, description="Hold out this share of the rows, and evaluate on it."
    )
    cv: int | None = Field(None, ge=2, le=100, description="Also cross-validate, with this many folds.")
    key: Name | None = Field(None, description="Rows with the same value here are held out together.")
    split_seed: int = Field(0, ge=0, lt=2**31, description="The seed of the hold-out and the folds.")


class Scoring(OnTable):
    into: Label | None = Field(None, description="Make this table in the database, in place of a file.")
    replace: bool = Field(False, description="Overwrite that table if it exists.")
    format: Literal["csv", "parquet"] = "csv"
    keep: list[Name] | None = Field(None, description="The input columns to keep; by default, all.")
    outputs: list[Literal["probabilities", "explain", "errors"]] = Field(
        [], description="What to add to the prediction."
    )


class ModeEstimate(Shown):
    mode: str
    seconds: float | None
    bytes_out: float | None
    cost: float | None
    obstacle: str | None = Field(description="Why the mode is unavailable, if it is.")


class SuggestionInfo(Shown):
    best: str
    rows: int
    currency: str
    options: list[ModeEstimate]


class JobInfo(Shown):
    id: str
    kind: Literal["fit", "score"]
    title: str
    data: str
    owner: str
    state: State
    position: int | None = Field(None, description="In the queue, from 1.")
    stage: str | None = None
    percent: int | None = None
    mode: str | None
    estimated_seconds: float | None
    seconds: float | None = Field(description="What the work took, or has taken so far.")
    created: datetime
    started: datetime | None
    ended: datetime | None
    attempts: int
    error: str | None

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


class JobDetail(JobInfo):
    request: dict[str, Any] | None = Field(description="What was submitted. Only the owner sees it.")
    shared_with: list[str] | None
    result: dict[str, Any] | None = Field(description="How the run went, and any measures of validation.")


class Sharing(Sent):
    users: list[UserName] = Field(max_length=1000, description="Everyone who may see the result.")


def explained(errors: Any) -> str:
    """Pydantic's errors in a sentence or two, without the input, which may be a password."""
    sentences = []
    for error in errors[:3]:
        place = [str(part) for part in error["loc"] if part not in ("body", "query", "path")]
        field = ".".join(place).encode(errors="replace").decode()[:80] or "The request"
        reason = error["msg"].removeprefix("Value error, ")
        if error["type"] == "string_pattern_mismatch":
            reason = "has characters that are not allowed here"
        sentences.append(f"{field}: {reason}.")
    return " ".join(sentences)
