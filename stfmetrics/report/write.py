"""The report's three files."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from stfmetrics._extras import require_extra
from stfmetrics.report.estimates import common_scores, side_by_side
from stfmetrics.report.tables import write_csv
from stfmetrics.results.atomic import atomic_path
from stfmetrics.results.intervals import TOO_FEW_BLOCKS, are_too_few
from stfmetrics.results.result import Result


def write_report(
    results: Mapping[str, Result],
    out_dir: str | os.PathLike[str],
    *,
    units: str | None = None,
    lead_unit: str | None = None,
    facts: Mapping[str, str] | None = None,
) -> None:
    """Write scores.nc, scores.csv and report.html. No file is replaced until all three are complete.

    Args:
        results: By model name, of the same scores, samples and cells. Paired differences are taken from the first.
        out_dir: The folder, which is made if it is missing.
        units: The unit of the data, such as "mm/h".
        lead_unit: The unit of the lead labels, such as "minutes".
        facts: Lines about what was scored, by their heading.
    """
    # Here, so that saving a result does not load matplotlib and xarray.
    from stfmetrics.report.dataset import by_model
    from stfmetrics.report.page import render_page

    with require_extra("cli"):
        import netCDF4  # noqa: F401

    if Path(out_dir).is_file():
        raise ValueError(f"{out_dir} is a file. Give a folder for the report.")
    given, results, facts = results, side_by_side(results), dict(facts or {})
    if left_out := [key for key in common_scores(given) if key not in common_scores(results)]:
        facts["Scores left out"] = f"{', '.join(left_out)}, because the ensembles differ in size"
    resampled = (score for result in results.values() for score in result.scores.values() if score.replicates)
    if any(are_too_few(score.blocks(overall=False)).any() for score in resampled):
        facts["Intervals"] = TOO_FEW_BLOCKS
    page = render_page(results, units, lead_unit, facts)
    dataset = by_model(results, units, lead_unit).assign_attrs(facts=json.dumps(facts))
    with ExitStack() as stack:
        netcdf, table, html = (
            stack.enter_context(atomic_path(Path(out_dir, name))) for name in ("scores.nc", "scores.csv", "report.html")
        )
        dataset.to_netcdf(netcdf, engine="netcdf4")
        write_csv(results, table, units)
        html.write_text(page, encoding="utf-8")
