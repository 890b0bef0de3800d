"""`insitu fit ALGORITHM SOURCE`, whose flags come from the algorithm's declaration."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from insitu.algorithms.metrics import metric_sections
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.predictor import Predictor
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.algorithms.validation import cross_validate, hold_out
from insitu.cli.app import as_command
from insitu.cli.flags import Folds, Json, Replace, SplitKey, SplitSeed, TestSize, flags_for, parsed, taking
from insitu.cli.models import as_document
from insitu.cli.source import SOURCE_FLAGS, Source, opened
from insitu.cli.terminal import note, print_json, print_sections, progress_bar
from insitu.output import check_writable
from insitu.placement.modes import Mode
from insitu.tables.spec import Spec
from insitu.tables.table import Table


class Algorithms(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(ALGORITHMS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        algorithm = algorithm_named(cmd_name)
        own, of_fit = parameters_of(algorithm), parameters_of(Spec)

        @taking(flags_for({**of_fit, **own}), SOURCE_FLAGS)
        def command(
            source: Source,
            output: Annotated[
                Path | None, typer.Option("--output", "-o", help="Save the model here.")
            ] = None,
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
            model = algorithm(**parsed(own, flags))
            fitted: Predictor
            with progress_bar("Reading"), opened(source, flags) as table:
                spec = Spec.of(
                    **{name: _spec_value(name, flags[name], table) for name in of_fit if flags[name]}
                )
                folds = None if cv is None else cross_validate(model, table, spec, cv, key, split_seed, mode)
                if test_size is None:
                    fitted, held_out = model.fit_spec(table, spec, mode), None
                else:
                    fitted, held_out = hold_out(model, table, spec, test_size, key, split_seed, mode)
            if output:
                fitted.save(output, replace)
            if as_json:
                crossed = folds and {"mean": dict(folds), "folds": folds.folds}
                print_json(as_document(fitted, held_out=held_out, cross_validation=crossed))
            else:
                print_sections(fitted.heading, fitted.sections())
                if held_out:
                    print_sections("Held-out rows", metric_sections(held_out), gap=True)
                if folds:
                    print_sections(folds.heading, folds.sections(), gap=True)
            if output:
                note(f"Saved the model to {output}.")

        command.__doc__ = f"{algorithm.title}.\n\n{algorithm.__doc__}"
        return as_command(cmd_name, command)


def _spec_value(name: str, text: str, table: Table) -> Any:
    """Lists of columns are separated by commas, unless the whole text is one column's name."""
    is_list = name in Spec.LISTS and text not in table.schema
    return [part.strip() for part in text.split(",") if part.strip()] if is_list else text


app = typer.Typer(
    name="fit", cls=Algorithms, no_args_is_help=True, add_completion=False, rich_markup_mode=None
)


@app.callback()
def _fit() -> None:
    """Fit a model, and print its report."""
