"""The report's three files."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stfmetrics._extras import require_extra
from stfmetrics.results.atomic import atomic_path
from stfmetrics.results.intervals import TOO_FEW_BLOCKS, are_too_few
from stfmetrics.results.result import Result

if TYPE_CHECKING:
    from xarray import DataArray


def write_report(
    results: Mapping[str, Result],
    out_dir: str | os.PathLike[str],
    *,
    baseline: str | None = None,
    units: str | None = None,
    lead_unit: str | None = None,
    facts: Mapping[str, str] | None = None,
    example: "DataArray | None" = None,
) -> None:
    """Write scores.nc, scores.csv and report.html. No file is replaced until all three are complete.

    Args:
        results: By model name, of the same scores, samples and cells.
        out_dir: The folder, which is made if it is missing.
        baseline: The model that the others are held against. By default "persistence", else "climatology", else the
            first.
        units: The unit of the data, such as "mm/h", for metrics that were built without one.
        lead_unit: The unit of the lead labels, such as "minutes".
        facts: Lines about what was scored, by their heading. Those headed "Warning..." open the page.
        example: The fields of one start, with the axes model, lead, channel, and y and x or point. The first model
            is the truth. It may have the coordinates of a map, `units` along the channels, and the attribute `start`.
    """
    # Here, so that saving a result does not load matplotlib and xarray.
    with require_extra("cli"):
        import netCDF4  # noqa: F401

        from stfmetrics.report.dataset import by_model
        from stfmetrics.report.gallery import require_example
        from stfmetrics.report.lineup import Lineup, by_name
        from stfmetrics.report.page import render_page
        from stfmetrics.report.spreadsheet import write_csv

    if Path(out_dir).is_file():
        raise ValueError(f"{out_dir} is a file. Give a folder for the report.")
    if example is not None:
        require_example(example)
    given = by_name(results, None)
    lineup = Lineup.compared(given, None, units, strict=False)
    baseline, lead_unit = lineup.baseline(baseline), lineup.lead_unit(lead_unit)
    kept = {model: replace(one, scores={key: one.scores[key] for key in lineup.keys}) for model, one in given.items()}
    facts = dict(facts or {})
    if left_out := [key for key in next(iter(given.values())).scores if key not in lineup.keys]:
        facts["Scores left out"] = f"{', '.join(left_out)}, because the ensembles differ in size"
    if lineup.unlike:
        facts["Warning on settings"] = f"Not ranked: {', '.join(lineup.unlike)}. {next(iter(lineup.unlike.values()))}"
    resampled = (score for result in kept.values() for score in result.scores.values() if score.replicates)
    if any(are_too_few(score.blocks(overall=False)).any() for score in resampled):
        facts["Intervals"] = TOO_FEW_BLOCKS
    dataset = by_model(lineup.datasets).assign_attrs(facts=json.dumps(facts))
    if lead_unit and "lead" in dataset.coords:
        dataset["lead"].attrs["units"] = lead_unit
    page = render_page(lineup, kept, baseline, lead_unit, facts, example)
    with ExitStack() as stack:
        netcdf, table, html = (
            stack.enter_context(atomic_path(Path(out_dir, name))) for name in ("scores.nc", "scores.csv", "report.html")
        )
        dataset.to_netcdf(netcdf, engine="netcdf4")
        write_csv(lineup, baseline, table)
        html.write_text(page, encoding="utf-8")
