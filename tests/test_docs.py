"""Run the examples in the README and the manual, page by page, on the sample data.

A ``python`` block is run, and so is each ``$ napari-clm`` line of a ``console`` block. What
cannot be run here, such as installing or opening the window, is fenced as ``sh`` or ``py``.
"""

import re
import shlex
import shutil
from pathlib import Path
from textwrap import dedent

import pytest

from napari_clm.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^ *```(console|python)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def read_examples(page):
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))
    return [(language, dedent(text)) for language, text in blocks]


@pytest.mark.parametrize("page", list(filter(read_examples, PAGES)), ids=lambda page: page.name)
def test_docs_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in read_examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            continue
        for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "napari-clm", f"cannot run {line!r}; fence it as sh"
            assert main(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_links_have_existing_targets(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
