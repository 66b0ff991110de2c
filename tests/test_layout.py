"""The source stays easy to find one's way in. The import linter holds the order of the folders."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOP_FOLDERS = [link.name for link in (ROOT / "src/evenhand").iterdir() if link.is_symlink()]
MODULES = sorted(path for top in TOP_FOLDERS for path in (ROOT / top).rglob("*.py"))
FOLDERS = sorted({path.parent for path in MODULES})
MOST_MODULES = 13


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert homes["Recommender"] == ["bandits/recommender.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_only_the_folder_of_policies_holds_more_than_about_a_dozen_modules():
    large = [folder for folder in FOLDERS if len(list(folder.glob("[!_]*.py"))) > MOST_MODULES]
    assert large == [ROOT / "bandits/policies"]


def test_every_folder_says_what_its_job_is():
    inits = [folder / "__init__.py" for folder in FOLDERS]
    assert [init for init in inits if not ast.get_docstring(ast.parse(init.read_bytes()))] == []
