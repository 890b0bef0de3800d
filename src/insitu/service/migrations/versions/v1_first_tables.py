"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None


def _table(name: str, required: dict[str, Any], optional: dict[str, Any], *constraints: Any) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created", sa.Double, nullable=False),
        *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind) for column, kind in optional.items()),
        *constraints,
    )


def _owned(name: str, required: dict[str, Any], optional: dict[str, Any], *constraints: Any) -> None:
    owner = sa.Column("owner_id", sa.Text, sa.ForeignKey("users.id"), nullable=False, index=True)
    _table(name, required, optional, owner, *constraints)


def upgrade() -> None:
    text, integer, double, flag = sa.Text, sa.BigInteger, sa.Double, sa.Boolean
    _table(
        "users",
        {"name": text, "password_hash": text, "is_admin": flag, "is_disabled": flag},
        {},
        sa.UniqueConstraint("name"),
    )
    _table(
        "hosts",
        {"kind": text, "host": text, "port": integer, "rows_may_leave": flag},
        {},
        sa.UniqueConstraint("host", "port"),
    )
    _owned(
        "tokens",
        {"digest": text},
        {"name": text, "expires": double, "last_used": double},
        sa.UniqueConstraint("digest"),
    )
    _owned(
        "sources",
        {"kind": text, "name": text, "bytes": integer, "notes": sa.JSON},
        dict.fromkeys(("host", "database", "user", "sealed_password"), text)
        | {"port": integer, "rows": integer},
    )
    _owned(
        "jobs",
        dict.fromkeys(("kind", "title", "data", "state"), text)
        | {"request": sa.JSON, "attempts": integer, "crashes": integer, "bytes": integer},
        dict.fromkeys(("estimated_seconds", "started", "ended", "seconds"), double)
        | {"mode": text, "error": text},
        sa.Index("ix_jobs_state", "state"),
    )
    op.create_table(
        "shares",
        sa.Column("job_id", text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("user_id", text, sa.ForeignKey("users.id"), primary_key=True, index=True),
    )
    op.create_table(
        "preferences", sa.Column("name", text, primary_key=True), sa.Column("value", sa.JSON, nullable=False)
    )
