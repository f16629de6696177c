"""A saved view for MLflow's interface.

Left alone it opens on traces of language models, lists runs without their metrics, and plots errors against
steps on a linear scale. The view is in the interface's own format, so a later MLflow may ignore it.
"""

import json

_PARAMETERS = ("pde", "pde.dim", "solver", "sde", "estimator", "seed")
_ERRORS = ("error/u", "error/z", "error/raw_value")
_CURVES = (*_ERRORS, "error/z0", "error/path_y", "error/path_z")
_METRICS = ("value", "half_width", "error/value", *_ERRORS, "log_likelihood", "seconds")
_NAME = "attributes.`Run Name`"
_COLUMNS = [f"params.`{name}`" for name in _PARAMETERS] + [f"metrics.`{name}`" for name in _METRICS]

_VIEW = {
    "selectedColumns": _COLUMNS,
    "columnOrder": [_NAME],
    "columnWidths": {_NAME: 400},
    "runsHiddenMode": "SHOW_ALL",
    "isAccordionReordered": True,
    "globalLineChartConfig": {"xAxisKey": "metric", "selectedXAxisMetricKey": "seconds", "lineSmoothness": 0},
    "compareRunSections": [{"uuid": "errors", "name": "error", "display": True, "isReordered": True}],
    "compareRunCharts": [
        {
            "uuid": name,
            "type": "LINE",
            "metricSectionId": "errors",
            "metricKey": name,
            "scaleType": "log",
            "xAxisScaleType": "linear",
            "xAxisKey": "metric",
            "selectedXAxisMetricKey": "seconds",
            "yAxisKey": "metric",
            "lineSmoothness": 0,
        }
        for name in _CURVES
    ],
}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    "mlflow.sharedViewState.deepkac": json.dumps(_VIEW),
}
_COLOURS = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #7f7f7f #bcbd22 #17becf"


def colour_tag(number: int) -> dict[str, str]:
    colours = _COLOURS.split()
    return {"mlflow.runColor": colours[number % len(colours)]}


def links(server: str, experiment_id: str) -> list[tuple[str, ...]]:
    page = (
        f"{server}/#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey=deepkac"
    )
    return [("runs", page), ("error curves", f"{page}&compareRunsMode=CHART")]
