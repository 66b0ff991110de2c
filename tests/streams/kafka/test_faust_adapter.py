"""One file depends on Faust's internals and two on aiokafka's, each on those of one release."""

import ast
from importlib.metadata import version
from pathlib import Path

import pytest

import evenhand
from evenhand.streams.kafka import faust_adapter, lenient_headers

ADAPTER = Path(faust_adapter.__file__)
PUBLIC_AIOKAFKA = {"aiokafka", "aiokafka.errors"}


def other_modules():
    folders = [path for path in Path(evenhand.__file__).parent.iterdir() if path.is_dir()]
    paths = [path for folder in folders for path in folder.rglob("*.py")]
    assert ADAPTER in paths
    return [path for path in paths if path not in (ADAPTER, Path(lenient_headers.__file__))]


def internals_used(path):
    """Yield imports of internals and, if it imports aiokafka, private names of other objects."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module]
    for module in modules:
        if module.split(".")[0] in ("faust", "mode", "aiokafka") and module not in PUBLIC_AIOKAFKA:
            yield module
    for node in nodes if "aiokafka" in modules else ():
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            is_public = node.attr.endswith("__") or node.attr in ("_asdict", "_fields", "_replace")
            if not is_public and ast.unparse(node.value) not in ("self", "cls"):
                yield ast.unparse(node)


@pytest.mark.parametrize(("package", "release"), faust_adapter.WRITTEN_FOR.items())
def test_the_installed_release_is_the_one_that_the_adapter_was_written_for(package, release):
    assert version(package) == release, (
        f"{ADAPTER.name} relies on the internals of {package} {release}, but {version(package)} is "
        "installed. Check each private name and subclass there and in lenient_headers.py, run the "
        "tests that use Kafka, and then change WRITTEN_FOR"
    )


def test_no_other_module_reaches_into_faust_or_aiokafka():
    assert {"faust", "consumer._subscription"} <= {*internals_used(ADAPTER)}
    found = {str(path): used for path in other_modules() if (used := [*internals_used(path)])}
    assert not found, f"move this into {ADAPTER.name}"
