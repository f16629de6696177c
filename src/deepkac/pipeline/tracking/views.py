"""Saved views for MLflow's interface.

Left alone it opens on traces of language models, lists runs without their metrics, and plots errors against
steps on a linear scale. The views are in the interface's own format, so a later MLflow may ignore them.
`scripts/check_ui.py` looks at them in a browser.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

VIEW_TAG = "mlflow.sharedViewState.deepkac"  # how the key of each of our views begins
ADVICE = (
    'MLflow forgets a link\'s view on Back or a reload. To keep it, click "Override saved view" once.\n'
    "Ctrl-C stops the server."
)

_METHOD = ("optimizer.name", "optimizer.learning_rate", "network.name", "network.width", "solver.steps")
_PARAMETERS = ("pde", "pde.dim", "solver", *_METHOD, "sde", "estimator", "seed")
_OF_SOLVES = (
    "error/value",
    "error/u",
    "error/z",
    "value",
    "half_width",
    "accuracy/u",
    "accuracy/z",
    "error/raw_value",
)
_OF_FITS = ("estimate", "lower", "upper", "error")  # for each of a model's parameters
_MOST_ESTIMATES = 12  # the length of a tag is limited
_CURVES = ("error/u", "error/z", "error/raw_value", "error/z0", "error/path_y", "error/path_z")
_NAME = "attributes.`Run Name`"
_NUMBER_WIDTH = 180  # pixels for 17 digits and an exponent, which a narrower column cuts off
_AGAINST_SECONDS = {"xAxisKey": "metric", "selectedXAxisMetricKey": "seconds", "lineSmoothness": 0}
_CHARTS = {
    "runsHiddenMode": "SHOW_ALL",
    "isAccordionReordered": True,
    "chartsSearchFilter": "^(error|estimate|train)/",
    "globalLineChartConfig": _AGAINST_SECONDS,
    "compareRunSections": [
        {"uuid": "errors", "name": "error", "display": True, "isReordered": True, "columns": 2}
    ],
    "compareRunCharts": [
        {"uuid": name, "type": "LINE", "metricSectionId": "errors", "metricKey": name, "scaleType": "log"}
        | {"xAxisScaleType": "linear", "yAxisKey": "metric", **_AGAINST_SECONDS}
        for name in _CURVES
    ],
}
# Sorted by date, MLflow folds a sweep's jobs away and draws none of them. All runs have the same source,
# so the newest still come first.
_UNFOLDED = {"orderByKey": "tags.`mlflow.source.name`"}
_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #7f7f7f #bcbd22 #17becf"


def views_of(metrics: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The views, by name, of an experiment whose runs have these metrics."""
    of_fits = _fit_columns(metrics)
    table = _table([*_OF_SOLVES, *of_fits, "seconds"])
    views = {"runs": table, "curves": table | _UNFOLDED | {"searchFilter": "metrics.seconds >= 0"}}
    if of_fits:
        only_fits = {"searchFilter": "metrics.increments > 0"}
        views["fits"] = _table([*of_fits, "seconds"]) | _UNFOLDED | only_fits
    return views


def changed_tags(tags: Mapping[str, str], views: Mapping[str, Any]) -> dict[str, str]:
    """What an experiment with these `tags` lacks. A view that the user has saved over is theirs."""
    ours = {f"{VIEW_TAG}-{name}": json.dumps(view, separators=(",", ":")) for name, view in views.items()}
    changed = {
        key: value
        for key, value in ours.items()
        if key not in tags or (tags[key] != value and tags[key].startswith('{"madeBy":"deepkac"'))
    }
    kind = "mlflow.experimentKind"
    return changed if kind in tags else changed | {kind: "custom_model_development"}


def show(tags: Mapping[str, str], metrics: Sequence[str]) -> bool:
    """Whether an experiment with these tags has a table for a run with these metrics."""
    table = tags.get(f"{VIEW_TAG}-runs")
    return table is not None and all(f"`{name}`" in table for name in _fit_columns(metrics))


def _fit_columns(metrics: Sequence[str]) -> list[str]:
    names = dict.fromkeys(name.removeprefix("estimate/") for name in metrics if name.startswith("estimate/"))
    columns = [f"{kind}/{name}" for name in list(names)[:_MOST_ESTIMATES] for kind in _OF_FITS]
    return [name for name in [*columns, "log_likelihood"] if name in metrics]


def _table(metrics: Iterable[str]) -> dict[str, Any]:
    widths = {f"metrics.`{name}`": _NUMBER_WIDTH for name in metrics}
    widths |= {f"params.`{name}`": max(130, 60 + 7 * len(name)) for name in _PARAMETERS}
    return {
        "madeBy": "deepkac",
        "selectedColumns": list(widths),
        "columnOrder": [_NAME, *widths],  # a column that is not listed here keeps its default width
        "columnWidths": {_NAME: 330} | widths,
        **_CHARTS,
    }


def colour_tag(number: int) -> dict[str, str]:
    colours = _COLOURS.split()
    return {"mlflow.runColor": colours[number % len(colours)]}


def page(experiment_id: str, view: str) -> str:
    """The address of a view, after the server's."""
    query = f"workflowType=machine_learning&viewStateShareKey=deepkac-{view}"
    return f"#/experiments/{experiment_id}/runs?{query}" + "&compareRunsMode=CHART" * (view == "curves")


def links(server: str, experiment_id: str, views: Iterable[str]) -> list[tuple[str, ...]]:
    return [
        ("error curves" if view == "curves" else view, f"{server}/{page(experiment_id, view)}")
        for view in views
    ]
