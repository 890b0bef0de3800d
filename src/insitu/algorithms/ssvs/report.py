"""The report on a variable selection."""

from typing import TYPE_CHECKING

import numpy as np

from insitu.algorithms.ssvs.elicitation import DEFAULT_SE_RATIO
from insitu.algorithms.ssvs.posterior import CHAINS, LARGEST_GAP, TOLERANCE, largest
from insitu.algorithms.ssvs.selection import Chains, Selection
from insitu.arrays import Ints
from insitu.errors import listing
from insitu.reports import charts
from insitu.reports.blocks import Cell, Chart, Facts, Grid, Note, Section, show

if TYPE_CHECKING:
    from insitu.algorithms.ssvs.model import SSVS

_CHARTED, _LISTED, _GRID_MODELS = 30, 10, 10


def sections(model: "SSVS") -> list[Section]:
    result = model.result_
    warning = shortfall(result, "n_draws" if model.n_draws else "max_draws")
    parts: list[Section] = [
        _facts(model),
        *([Note(warning)] if warning else []),
        Chart("Inclusion probabilities", lambda: _probability_chart(model)),
        coefficients(model),
        _top_models(model),
        Chart("The top models, by probability", lambda: _model_grid(model)),
    ]
    if chains := result.chains:
        parts.append(Chart("Each chain's estimate, for the least precise", lambda: _history(model, chains)))
    return [*parts, *map(Note, _notes(model))]


def shortfall(result: Selection, setting: str) -> str | None:
    if result.chains is None or result.chains.converged:
        return None
    remedy = f"Raise {setting}."
    if (width := len(result.owners)) >= result.n:
        remedy += (
            f" With so few rows, large models fit by chance: the g-prior with g={width**2} holds them back."
        )
    return (
        f"The search has not converged after {result.chains.draws:,} draws. The largest Monte Carlo error is "
        f"{result.errors.max():.4f} (at most {TOLERANCE} is wanted), and chains stray by up to "
        f"{result.chains.gap:.3f} (at most {LARGEST_GAP}). {remedy}"
    )


def coefficients(model: "SSVS") -> Grid:
    """Most probable first, so that a table that is cut short loses the least."""
    chances = model.inclusion_probabilities_
    columns = [chances, model.inclusion_errors_, model.coef_, model.coef_sd_, *model.coef_intervals_.T]
    names, values = model.feature_names_, np.column_stack(columns).tolist()
    rows: list[tuple[Cell, ...]] = [("(intercept)", 1.0, 0.0, model.intercept_, *[np.nan] * 3)]
    rows += [(names[j], *values[j]) for j in np.argsort(-chances.round(4), kind="stable")]
    header = ("term", "inclusion", "mc_error", "estimate", "std_dev", "low_95", "high_95")
    formats = dict.fromkeys(("inclusion", "mc_error"), _probability)
    return Grid(
        "Coefficients, averaged over models", header, rows, most=_CHARTED + 1, digits=4, formats=formats
    )


def _probability(value: float) -> str:
    return f"{value:.4f}"


def _facts(model: "SSVS") -> Facts:
    def setting(name: str, value: object) -> str:
        return f"{name} = {show(value)}" if isinstance(value, float) else f"{name} by predictor"

    result, inclusion = model.result_, model.inclusion_
    if model.prior == "g":
        prior = f"Zellner's, g = {show(model.g or result.n)}"
    else:
        name = "tau" if model.tau else "delta" if model.delta else "se_ratio"
        prior = f"mixture, {setting(name, getattr(model, name) or DEFAULT_SE_RATIO)}, {setting('c', model.c)}"
    search = "exact, over every model"
    if chains := result.chains:
        verdict = "converged" if chains.converged else "not converged"
        search = f"{chains.draws:,} draws in {CHAINS} chains, {verdict}; errors to {result.errors.max():.4f}"
    return Facts(
        {
            "Prior": f"{prior}; {inclusion if isinstance(inclusion, str) else setting('inclusion', inclusion)}",
            "Search": search,
            "Expected size": f"{result.inclusion.sum():.1f} of {len(result.inclusion):,} predictors",
            "Median model": _members(model.median_model_),
        }
    )


def _members(names: tuple[str, ...], most: int = 20) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest if names else "(no predictors)"


def _top_models(model: "SSVS") -> Grid:
    rows = [(chance, len(names), _members(names)) for names, chance in model.top_models_[:_LISTED]]
    return Grid(
        "Top models", ("probability", "size", "predictors"), rows, formats={"probability": _probability}
    )


def _notes(model: "SSVS") -> list[str]:
    result, names = model.result_, model.predictors_
    notes = [f"In every model: {listing(names[j] for j in result.forced)}."] if result.forced else []
    notes += [
        f"{names[a]!r} and {names[b]!r} are correlated (|r| = {likeness:.3f}) and may share their evidence: "
        "read their probabilities together."
        for a, b, likeness in result.rivals
    ]
    reasons: dict[str, list[str]] = {}
    for feature, why in model.set_aside_.items():
        reasons.setdefault(why, []).append(feature)
    notes += [f"Set aside with weight 0 ({why}): {listing(features)}." for why, features in reasons.items()]
    if references := [
        f"{one.name}={one.labels[0]}" for one in model.design_.categories if len(one.levels) > 1
    ]:
        notes.append(f"A category's levels enter together, and are compared with {listing(references)}.")
    return notes


def _likeliest(model: "SSVS") -> Ints:
    return largest(model.result_.inclusion.round(4), _CHARTED)


def _probability_chart(model: "SSVS") -> charts.Spec:
    """Bars beside the line of the median model, with two Monte Carlo errors either way."""
    result, names = model.result_, model.predictors_
    rows = [
        (names[j], chance, max(chance - reach, 0), min(chance + reach, 1))
        for j in _likeliest(model)
        for chance, reach in [(result.inclusion[j], 2 * result.errors[j])]
    ]
    title = "posterior probability" + (
        f" (the first {_CHARTED} of {len(names):,})" if len(names) > _CHARTED else ""
    )
    y, scale = charts.names("name"), {"domain": [0, 1]}
    colour = {"condition": {"test": "datum.value >= 0.5", "value": charts.BLUE}, "value": charts.GREY}
    half = {"type": "rule", "color": charts.ORANGE, "strokeDash": [4, 3]}
    errors = {"y": y, "x": charts.amounts("low", title), "x2": {"field": "high"}}
    return {
        "data": charts.data(("name", "value", "low", "high"), rows),
        "width": charts.WIDTH,
        "height": {"step": charts.ROW},
        "layer": [
            {
                "mark": "bar",
                "encoding": {"y": y, "x": charts.amounts("value", title, scale=scale), "color": colour},
            },
            {"mark": {"type": "rule", "color": "black", "size": 2}, "encoding": errors},
            {
                "data": {"values": [{}]},
                "mark": half,
                "encoding": {"x": {"datum": 0.5, "type": "quantitative"}},
            },
        ],
    }


def _model_grid(model: "SSVS") -> charts.Spec:
    """A column for each model, filled where it holds a predictor."""
    names, top = model.predictors_, model.result_.top_models[:_GRID_MODELS]
    models = [set(members) for members, _ in top]
    counts = np.array([sum(j in members for members in models) for j in range(len(names))])
    # Of very many predictors, those on which the models differ say the most.
    differ = (counts > 0) & (counts < len(models))
    chosen = largest(
        model.result_.inclusion + differ + (counts > 0), max(min(int(np.count_nonzero(counts)), _CHARTED), 1)
    )
    shown = chosen[np.argsort(-model.result_.inclusion[chosen].round(4), kind="stable")]
    cells = [
        (names[j], f"{rank + 1}|{top[rank][1]:.1%}", float(j in members))
        for j in shown.tolist()
        for rank, members in enumerate(models)
    ]
    axis = {"orient": "top", "labelAngle": 0, "labelExpr": "split(datum.label, '|')", "labelFontSize": 11}
    return {
        "data": charts.data(("name", "model", "held"), cells),
        "width": {"step": 40},
        "height": {"step": charts.ROW},
        "mark": {"type": "rect", "stroke": "white", "strokeWidth": 2},
        "encoding": {
            "y": charts.names("name"),
            "x": charts.names("model", axis=axis | {"labelPadding": 16, "ticks": False, "domain": False}),
            "color": {"condition": {"test": "datum.held > 0", "value": charts.BLUE}, "value": "#eef2f6"},
        },
    }


def _history(model: "SSVS", chains: Chains) -> charts.Spec:
    """One line for each chain and watched predictor. The lines of one colour should close up."""
    names, steps = model.predictors_, chains.history.shape[2]
    points = [
        (names[chains.watched[j]], chain, (step + 1) / steps * chains.draws / CHAINS, estimate)
        for (j, chain, step), estimate in np.ndenumerate(chains.history)
    ]
    return {
        "data": charts.data(("name", "chain", "draws", "estimate"), points),
        "width": charts.WIDTH,
        "height": 240,
        "mark": {"type": "line", "strokeWidth": 1.2},
        "encoding": {
            "x": charts.amounts("draws", "draws of each chain", axis={"format": "~s", "tickCount": 6}),
            "y": charts.amounts("estimate", "inclusion probability"),
            "color": charts.names("name"),
            "detail": charts.names("chain"),
        },
    }
