"""The manual's code runs and gives what it shows, its site builds, and its table of scores is current."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from docs import rerun, score_table
from tests.catalogue import exported_metrics

ROOT = Path(__file__).resolve().parents[1]


def python_blocks(page):
    return [block["code"] for block in rerun.BLOCK.finditer(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("page", list(filter(python_blocks, rerun.PAGES)), ids=lambda page: page.name)
def test_the_code_gives_the_output_and_pictures_that_are_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Not the seed under which the output was made: a reader has only the seed that the page sets.
    torch.manual_seed(1)
    text = page.read_text(encoding="utf-8")
    assert rerun.run_page(page) == text, f"Run `python -m docs.rerun {page.name}`."
    assert rerun.pictures_of(text) <= {path.name for path in tmp_path.iterdir()}


def test_a_new_score_takes_under_10_lines_and_a_new_statistic_under_25():
    score, statistic, *_ = (len(code.strip().splitlines()) for code in python_blocks(ROOT / "docs" / "own-score.md"))
    assert score < 10
    assert statistic < 25


def test_the_site_builds_strictly(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert built.returncode == 0, built.stderr
    assert 'href="reference/RMSE.html"' in (tmp_path / "scores.html").read_text(encoding="utf-8")
    pages = {path.stem.rpartition(".")[2]: path for path in (tmp_path / "reference").iterdir()}
    for name in ("Suite", "Result", "ScoreCallback", *(metric.__name__ for metric in exported_metrics())):
        assert "doc-class" in pages[name].read_text(encoding="utf-8")
    assert "The score of a perfect forecast" in pages["BaseDailyMetric"].read_text(encoding="utf-8")
    assert "Critical success index" in pages["CSI"].read_text(encoding="utf-8")


def test_the_score_table_is_current():
    assert score_table.PAGE.read_text(encoding="utf-8") == score_table.page(), "Run `python -m docs.score_table`."


def test_a_docstring_without_a_formula_is_named():
    with pytest.raises(ValueError, match="docstring of Vague"):
        score_table.row(type("Vague", (), {"__doc__": "A good score."}))
