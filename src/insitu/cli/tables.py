"""Commands on a table alone."""

from typing import Any

from insitu.cli.flags import Json, taking
from insitu.cli.source import SOURCE_FLAGS, Source, opened
from insitu.cli.terminal import print_json, print_sections, progress_bar


@taking(last=SOURCE_FLAGS)
def describe(source: Source, as_json: Json = False, **flags: Any) -> None:
    """Summarise each column of a table."""
    with progress_bar("Reading"), opened(source, flags) as table:
        description = table.describe()
    if as_json:
        print_json({"rows": description.rows, "columns": dict(description)})
    else:
        print_sections("", description.sections())
