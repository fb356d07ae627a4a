"""A finished run, and its folder: the report, and the state that `merge` reads."""

import json
import os
import re
import tempfile
import uuid
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import xarray as xr
from filelock import FileLock

from stfmetrics.report import write_report
from stfmetrics.results.atomic import atomic_path
from stfmetrics.results.result import Result, load

_RECORD, _FORMAT = Path("state", "run.json"), 2


@dataclass(frozen=True)
class Run:
    results: dict[str, Result]
    units: str | None
    lead_unit: str | None
    #: The truth's variable, if its file names one.
    variable: str | None
    facts: dict[str, str]
    warnings: list[str]
    starts: list[str]
    #: How many starts there were before `--shard`, by a digest of them.
    plans: dict[str, int]
    block: int | None
    absent_frames: int
    #: How many cells there are in "all", and how many each cause left out.
    cells: dict[str, int]
    #: All that decides the numbers besides the results' settings and the inputs. None if an older version did not say.
    options: dict[str, Any] | None
    #: For each role, such as "the truth", each file's fingerprint by its path.
    inputs: dict[str, dict[str, list[str | None]]]
    #: One start's truth and forecasts, for the report.
    example: xr.DataArray | None = None

    @property
    def is_shard(self) -> bool:
        return len(self.starts) < sum(self.plans.values())

    def coverage(self) -> dict[str, str]:
        total, causes = self.cells["all"], {cause: count for cause, count in self.cells.items() if cause != "all"}
        planned = sum(self.plans.values())
        share = f" of {planned}" if planned != len(self.starts) else ""
        lines = {
            "Starts scored": f"{len(self.starts)}{share}, from {self.starts[0]} to {self.starts[-1]}",
            "Cells scored": f"{total - sum(causes.values()):,} of {total:,}",
            "Cells left out": "; ".join(f"{count:,} {cause}" for cause, count in causes.items()) or "none",
        }
        if self.absent_frames:
            lines["Frames left out"] = f"{self.absent_frames:,}, at leads that the truth or a forecast lacks"
        if self.block:
            lines["Bootstrap"] = f"blocks of {self.block} consecutive starts"
        return lines


def require_writable(folder: str | os.PathLike[str]) -> None:
    """Fail before the scoring, and leave nothing behind."""
    out = Path(folder)
    for library in ("jinja2", "matplotlib", "netCDF4", "safetensors"):
        import_module(library)
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ValueError(
            f"Cannot write to {existing}: {error.strerror}. Give --out a folder that you can write."
        ) from None


def publish(run: Run, folder: str | os.PathLike[str]) -> None:
    require_writable(out := Path(folder))
    (out / _RECORD).parent.mkdir(parents=True, exist_ok=True)
    # Runs that end together take turns, so that the folder holds all of one.
    with FileLock(out / _RECORD.with_name("lock")):
        _write(run, out)


def _write(run: Run, out: Path) -> None:
    record = out / _RECORD
    # New state goes beside the old, and replacing the record switches from one to the other in a single step.
    token = uuid.uuid4().hex[:8]
    files = {
        name: f"{position}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:64]}.{token}.safetensors"
        for position, name in enumerate(run.results)
    }
    example = None if run.example is None else f"example.{token}.nc"
    own = [*files.values(), *filter(None, [example])]
    cautions = {f"Warning {number}": text for number, text in enumerate(run.warnings, 1)}
    try:
        with atomic_path(record) as draft:
            for name, result in run.results.items():
                result.save(record.with_name(files[name]))
            if run.example is not None:
                run.example.to_netcdf(record.with_name(str(example)), engine="netcdf4")
            fields = {**vars(run), "results": files, "example": example, "format": _FORMAT}
            draft.write_text(json.dumps(fields), encoding="utf-8")
            facts = run.facts | run.coverage() | cautions
            write_report(run.results, out, units=run.units, lead_unit=run.lead_unit, facts=facts, example=run.example)
    except BaseException:
        for file in own:
            record.with_name(file).unlink(missing_ok=True)
        raise
    any_token = "[0-9a-f]" * len(token)
    for path in [
        *record.parent.glob(f"[0-9]*-*.{any_token}.safetensors"),
        *record.parent.glob(f"example.{any_token}.nc"),
    ]:
        if path.name not in own:
            path.unlink()


def _saved_result(path: Path) -> Result:
    try:
        return load(path)
    except ValueError as error:
        raise ValueError(f"{path.name} is not as the job wrote it, or is from a later version") from error


def load_run(folder: Path) -> Run:
    record = folder / _RECORD
    if not record.is_file():
        raise ValueError(f"{folder} holds no finished run: {record} is missing. Give the --out folders of `score`.")
    try:
        fields = json.loads(record.read_bytes())
        if (version := fields.pop("format")) not in (1, _FORMAT):
            raise ValueError(f"its format is {version!r}, and this version reads up to {_FORMAT}")
        if version == 1:
            fields |= {"options": None, "inputs": {}}
        results = {name: _saved_result(record.with_name(file)) for name, file in fields["results"].items()}
        example = fields.get("example") and xr.load_dataarray(record.with_name(fields["example"]), engine="netcdf4")
        run = Run(**fields | {"results": results, "example": example})
        counts = [run.absent_frames, run.cells["all"], *run.cells.values(), *run.plans.values()]
        texts: list[Any] = [run.starts[0], *run.starts, *run.warnings, *run.facts.values(), *(run.options or {}).keys()]
        texts += [status for files in run.inputs.values() for status, _ in files.values()]
        if not all(isinstance(count, int) for count in counts) or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"a value in {record.name} has the wrong type")
        return run
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        raise ValueError(f"Cannot read the state in {folder}: {str(error).rstrip('.')}. Run that job again.") from None
