"""Runs the manual's code, and puts what it prints and draws into the pages: `python -m docs.rerun [PAGE.md ...]`.

A `text` block right after a `python` block is that code's output. A picture in images/ comes from the code of the page
that shows it, which saves a file of that name. The picture of the report needs Chromium on the PATH.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import torch

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```python\n(?P<code>.*?)^```$(\n\n```text\n(?P<output>.*?)^```$)?", re.MULTILINE | re.DOTALL)
REPORT_PICTURE = "report.png"


def pictures_of(text):
    """The names of the pictures that a page's code must save."""
    return set(re.findall(r"!\[.*?\]\((?:docs/)?images/(.*?)\)", text, re.DOTALL)) - {REPORT_PICTURE}


def run_page(page):
    """Run a page's code in the current folder, and return its text with the output that the code has now."""
    text, reader = page.read_text(encoding="utf-8"), ModuleType("reader")

    def run(block):
        # After enough blank lines that a traceback shows the page's own line.
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, str(page), "exec"), vars(reader))
        if block["output"] is None:
            return block[0]
        output = "".join(line.rstrip() + "\n" for line in printed.getvalue().rstrip().splitlines())
        return f"```python\n{block['code']}```\n\n```text\n{output}```"

    # Classes that a page defines are found by their module's name.
    sys.modules[reader.__name__] = reader
    try:
        return BLOCK.sub(run, text)
    finally:
        del sys.modules[reader.__name__]


def chromium(profile, *arguments):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [shutil.which("chromium") or "chromium", *flags, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=90).stdout


def keep_picture(name):
    """With few colours, which makes the file a third of the size."""
    from PIL import Image

    small = Image.open(name).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(DOCS / "images" / name, optimize=True)


def picture_the_demo():
    subprocess.run([sys.executable, "-m", "stfmetrics", "demo", "--out", "demo"], check=True, capture_output=True)
    page = Path("demo", "report.html").resolve().as_uri()
    chromium("profile", "--hide-scrollbars", "--window-size=1220,970", f"--screenshot={REPORT_PICTURE}", page)
    keep_picture(REPORT_PICTURE)


def main(names):
    for page in (page for page in PAGES if not names or page.name in names):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            torch.manual_seed(0)
            page.write_text(text := run_page(page), encoding="utf-8")
            for name in pictures_of(text):
                keep_picture(name)
            if page.name == "README.md":
                picture_the_demo()


if __name__ == "__main__":
    main([Path(name).name for name in sys.argv[1:]])
