"""`insitu fit ALGORITHM SOURCE`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from insitu.algorithms.validation import fit_and_validate, validated_report
from insitu.cli.algorithms import Algorithm, command_per_algorithm, model_of, spec_of, taking_parameters
from insitu.cli.flags import Folds, Json, Replace, SplitKey, SplitSeed, TestSize
from insitu.cli.models import as_document
from insitu.cli.source import Source, opened
from insitu.cli.terminal import note, print_json, print_sections, progress_bar
from insitu.output import check_writable
from insitu.placement.modes import Mode


def _command(algorithm: Algorithm) -> Callable[..., None]:
    @taking_parameters(algorithm)
    def command(
        source: Source,
        output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the model here.")] = None,
        replace: Replace = False,
        mode: Annotated[Mode, typer.Option(help="Where to run. 'cloud' copies rows out.")] = "auto",
        test_size: TestSize = None,
        cv: Folds = None,
        key: SplitKey = None,
        split_seed: SplitSeed = 0,
        as_json: Json = False,
        **flags: Any,
    ) -> None:
        if output:
            check_writable(output, replace)
        model = model_of(algorithm, flags)
        with progress_bar("Reading"), opened(source, flags) as table:
            spec = spec_of(flags, table.columns)
            fitted, measures = fit_and_validate(model, table, spec, mode, test_size, cv, key, split_seed)
        if output:
            fitted.save(output, replace)
        if as_json:
            print_json(as_document(fitted, **measures))
        else:
            for i, part in enumerate(validated_report(fitted, measures)):
                print_sections(*part, gap=i > 0)
        if output:
            note(f"Saved the model to {output}.")

    return command


app = command_per_algorithm("fit", "Fit a model, and print its report.", _command)
