"""`stf.score`: forecasts in files or xarray objects, scored against the truth. The command is a thin layer on it."""

import warnings
from collections.abc import Mapping
from typing import Any

from stfmetrics._extras import require_extra
from stfmetrics.results.result import Result


def score(forecasts: Any, truth: Any, preset: Any = "basic", **options: Any) -> dict[str, Result]:
    """Align forecasts with the truth, stream them through the scores, and return a `Result` for each model.

    It needs the `cli` extra. In a process group every rank must call it, and each scores a share of the starts.

    Args:
        forecasts: A dict of name to forecast; or one forecast; or a list of them; or None, for a baseline alone.
            Each is an xarray object, which may be lazy, or a path, URL or pattern as the command takes it. In a dict,
            a list is the files of one model.
        truth: The observations, in any of those forms.
        preset: A preset's name, a `Suite` or a metric. It is built anew for each model, with the data's layout.
        **options: The command's options as keywords, such as `baseline="persistence"` or `lead_unit="days"`.
            `settings={...}` stands for `--set`. With `out=`, the report is written too.
    """
    with require_extra("cli"):
        from stfmetrics.scoring.request import Request, as_keywords
        from stfmetrics.scoring.run import publish
        from stfmetrics.scoring.scorer import score_request
        from stfmetrics.scoring.team import Team

        team = Team.current()
        if not isinstance(forecasts, Mapping | list | tuple) or hasattr(forecasts, "data_vars"):
            forecasts = [] if forecasts is None else [forecasts]
        try:
            request = Request(forecasts=forecasts, truth=truth, preset=preset, **options)
            run = score_request(request, team)
            if request.out is not None and team.rank == 0:
                publish(run, request.out)
        except ValueError as error:
            raise ValueError(as_keywords(str(error))).with_traceback(error.__traceback__) from error.__cause__
    for message in run.warnings:
        warnings.warn(as_keywords(message), stacklevel=2)
    return run.results
