"""The napari manifest and the declared dependencies."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from npe2 import PluginManifest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def iter_imported_modules():
    for file in (ROOT / "napari_clm").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module


def test_manifest_is_valid_and_its_commands_exist():
    manifest = PluginManifest.from_distribution("napari-clm")
    manifest.validate_imports()
    contributions = manifest.contributions
    assert contributions.widgets and contributions.readers and contributions.sample_data


def test_pyproject_declares_every_imported_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = {
        canonicalize_name(Requirement(line).name)
        for line in project["dependencies"] + extras["video"] + extras["cluster"]
    }
    imported = {module.partition(".")[0] for module in iter_imported_modules()}
    providers = packages_distributions()
    undeclared = {
        name
        for name in imported - sys.stdlib_module_names - {"napari_clm"}
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [])))
    }
    assert not undeclared
