"""Alembic's entry point. `open_store` gives it a connection that is in a transaction."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="store_version")
context.run_migrations()
