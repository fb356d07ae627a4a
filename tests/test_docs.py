"""The manual's code runs, its site builds, and its table of scores is current."""

import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

from docs import score_table

ROOT = Path(__file__).resolve().parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    """Each block's code, after enough blank lines that a traceback shows the page's own line."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in PYTHON_BLOCK.finditer(text)]


PAGES = [page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    reader = ModuleType("reader")
    monkeypatch.setitem(sys.modules, reader.__name__, reader)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    for code in python_blocks(page):
        exec(compile(code, str(page), "exec"), vars(reader))


def test_a_new_score_takes_under_10_lines_and_a_new_statistic_under_25():
    score, statistic, _ = (len(code.strip().splitlines()) for code in python_blocks(ROOT / "docs" / "own-score.md"))
    assert score < 10
    assert statistic < 25


def test_the_site_builds_strictly(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert built.returncode == 0, built.stderr
    assert "<table" in (tmp_path / "scores.html").read_text(encoding="utf-8")


def test_the_score_table_is_current():
    assert score_table.PAGE.read_text(encoding="utf-8") == score_table.page(), "Run `python -m docs.score_table`."


def test_a_docstring_without_a_formula_is_named():
    with pytest.raises(ValueError, match="docstring of Vague"):
        score_table.row(type("Vague", (), {"__doc__": "A good score."}))
