"""The generated API reference and the example notebook."""

import json
import runpy
from pathlib import Path

import pytest

import napari_clm as clm

ROOT = Path(__file__).parents[1]


def test_render_reference_has_a_documented_signature_for_every_public_name():
    reference = runpy.run_path(ROOT / "scripts" / "make_api_reference.py")["render_reference"]()
    for name in clm.__all__:
        signature, _, description = reference.split(f"### `{name}`\n\n```py\n")[1].partition("```")
        assert signature.startswith((f"{name}(", f"class {name}")), name
        assert description.split()[0] == getattr(clm, name).__doc__.split()[0], name


def test_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = json.loads((ROOT / "docs" / "example.ipynb").read_text(encoding="utf-8"))
    namespace = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            assert cell["outputs"] == []
            exec(compile("".join(cell["source"]), cell["id"], "exec"), namespace)
    labels = namespace["example"].landmarks.points
    assert namespace["fit"].points == pytest.approx(labels, abs=8)
