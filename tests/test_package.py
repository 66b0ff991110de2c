"""The built wheel, away from the checkout."""

import doctest
import importlib
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import evenhand

ROOT = Path(__file__).parents[1]


@pytest.mark.servers
def test_the_demo_runs_from_the_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)

    def files(package):
        found = (
            Path(folder, name)
            for folder, _, names in os.walk(package, followlinks=True)
            for name in names
        )
        return {path.relative_to(package) for path in found}

    code = {path for path in files(source / "src/evenhand") if path.suffix not in (".json", ".yml")}
    assert code <= files(site / "evenhand")
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["evenhand"]
    demo = ["demo", "--dataset", "control", "--policy", "random", "--rounds", "500", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "evenhand", *demo],
        cwd=site,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["policies"]["random"]["rounds"] == 500


def test_the_examples_in_docstrings_and_the_readme_are_true():
    names = [found.name for found in pkgutil.walk_packages(evenhand.__path__, "evenhand.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    for page in ("docs/python.md", "docs/rules.md", "README.md"):
        results.append(doctest.testfile(str(ROOT / page), module_relative=False))
    assert sum(result.failed for result in results) == 0
    assert results[-1].attempted and sum(result.attempted for result in results) > 10
