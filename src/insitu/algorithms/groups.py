"""Fitting one model per group, with the groups sharing their passes.

Each group runs the algorithm's ordinary code in a greenlet, which pauses at every request. When all have
paused, their requests go to the engine together.
"""

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import msgspec
from greenlet import getcurrent, greenlet

from insitu.algorithms.fitting import Job, finished, fit
from insitu.algorithms.model import Fit, Model
from insitu.algorithms.model_set import Members, ModelSet
from insitu.engines.scan import Summarizer
from insitu.errors import ColumnError, DataError, InsituError, ParameterError
from insitu.sql import build as b
from insitu.summaries.counts import CountsOf
from insitu.summaries.lane import Requests
from insitu.summaries.per_group import PerGroup
from insitu.summaries.terms import Codes
from insitu.tables.dataset import GROUP, Dataset
from insitu.tables.design import Category, Design, label
from insitu.tables.keys import find_keys, key_code

# Errors that one group's rows can cause. Any other is the whole job's.
GROUP_ERRORS = (DataError, ColumnError, ParameterError)


def fit_groups(model: Model[Any], job: Job) -> ModelSet:
    table, spec = job.table, job.spec
    with table.engine.transaction(read_only=True):
        by, keys = find_keys(table, spec.by)
        code = key_code(table.engine.dialect, by, [(one.name, one.kind) for one in by], keys)
        # Imputed means and folds are each group's own, so those groups have nothing to share.
        if (spec.missing == "mean" and model.needs.complete_rows) or model._folds:
            outcomes = [_fit_alone(model, job, b.equal(code, b.integer(g))) for g in range(len(keys))]
            design = next((o.design for o in outcomes if isinstance(o, Fit)), Design(()))
            passes, unweighted = sum(o.run.passes for o in outcomes if isinstance(o, Fit)), 0
        else:
            with job.reading(model.needs, model.title, extra={GROUP: code}) as data:
                outcomes = _fit_together(model, job, data, Codes(data.scanned[GROUP][0], len(keys)))
            design, passes, unweighted = data.design, job.run(0, 0).passes, data.unweighted_rows
    fits = tuple(
        (key, outcome) for key, outcome in zip(keys, outcomes, strict=True) if isinstance(outcome, Fit)
    )
    failures = tuple(
        (key, str(e)) for key, e in zip(keys, outcomes, strict=True) if isinstance(e, InsituError)
    )
    if not fits:
        raise DataError(f"No group could be fitted. For {', '.join(map(label, keys[0]))}: {failures[0][1]}")
    run = job.run(
        sum(f.run.rows_used for _, f in fits), sum(f.run.rows_dropped for _, f in fits) + unweighted
    )
    return ModelSet(
        model, Members(by, design, msgspec.structs.replace(run, passes=passes + 1), fits, failures)
    )


def _fit_alone(model: Model[Any], job: Job, condition: b.Sql) -> Fit[Any] | InsituError:
    rows = job.table.where(job.table.engine.render(condition))
    spec = msgspec.structs.replace(job.spec, by=(), exclude=job.spec.exclude + job.spec.by)
    try:
        alone = model.with_fit(None)
        fit(alone, rows, spec, job.mode)
    except GROUP_ERRORS as error:
        return error
    return alone.fit_


class _Turn(Summarizer):
    """A group's view of the scan: asking for a summary pauses the group until everyone's are ready."""

    def __init__(self, scheduler: greenlet) -> None:
        self._scheduler = scheduler

    def summarize_all(self, requests: Requests, keep: bool = False) -> list[Any]:
        answers: list[Any] = self._scheduler.switch((requests, keep))
        return answers


def _fit_together(model: Model[Any], job: Job, data: Dataset, groups: Codes) -> list[Fit[Any] | InsituError]:
    designs = [data.design] * groups.size if model.needs.complete_rows else _designs_per_group(data, groups)
    turn, outcomes = _Turn(getcurrent()), dict[int, Fit[Any] | InsituError]()

    def solve(group: int) -> None:
        own = replace(data, design=designs[group], passes=turn, unweighted_rows=0)
        try:
            result = model.with_fit(None)._solve(own)
            outcomes[group] = finished(model, own, result, job.run(own.rows_used, own.rows_dropped))
        except GROUP_ERRORS as error:
            outcomes[group] = error

    workers = {group: greenlet(solve) for group in range(groups.size)}
    answers: dict[int, Any] = {group: group for group in workers}
    for worker in workers.values():
        worker.gr_context = copy_context()
    while asked := {g: ask for g, answer in answers.items() if (ask := workers[g].switch(answer))}:
        keep = any(keep for _, keep in asked.values())
        answers = _answer(
            data.scan, groups, {group: requests for group, (requests, _) in asked.items()}, keep
        )
    return [outcomes[group] for group in workers]


def _answer(scan: Summarizer, groups: Codes, asked: dict[int, Requests], keep: bool) -> dict[int, list[Any]]:
    """Where every group asks the same, that is one grouped request, which SQL too answers in one pass."""
    first = next(iter(asked.values()))
    if len({msgspec.msgpack.encode(requests, enc_hook=bytes) for requests in asked.values()}) == 1:
        grouped = [one for request in first if (one := request.per_group(groups))]
        if len(grouped) == len(first):
            summaries = scan.summarize_all(grouped, keep)
            return {group: [summary[group] for summary in summaries] for group in asked}
    members: Any = tuple((group, tuple(requests)) for group, requests in asked.items())
    return dict(zip(asked, scan.summarize(PerGroup(groups, members), keep).members, strict=True))


def _designs_per_group(data: Dataset, groups: Codes) -> Sequence[Design]:
    """Each group's design has only the classes and levels that occur in the group."""
    categories = [variable for variable in data.design.variables if isinstance(variable, Category)]
    tables = data.scan.summarize(CountsOf(tuple(map(data.codes, categories)), groups)).tables
    pairs = list(zip(categories, tables, strict=True))
    return [
        data.design.having(one.keeping(table[:-1, g]) for one, table in pairs) for g in range(groups.size)
    ]
