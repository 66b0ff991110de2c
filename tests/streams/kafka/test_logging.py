"""A program that imports evenhand keeps its logging as it was."""

import subprocess
import sys

from evenhand.streams.kafka.topics import ensure_topics

HOST = """
import importlib, logging, pkgutil, sys

changes = []

def spy_on(method):
    original = getattr(logging.Logger, method)

    def spy(logger, *arguments):
        caller = sys._getframe(1)
        while caller.f_globals["__name__"] == "logging":  # as in basicConfig
            caller = caller.f_back
        if caller.f_globals["__name__"].startswith("evenhand"):
            changes.append((caller.f_globals["__name__"], method, logger.name))
        return original(logger, *arguments)

    setattr(logging.Logger, method, spy)

for method in ("setLevel", "addFilter", "addHandler"):
    spy_on(method)

import evenhand

with evenhand.Client(*sys.argv[1:]):
    pass
for module in pkgutil.walk_packages(evenhand.__path__, "evenhand."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(changes, logging.getLogger("kafka").level, logging.root.handlers)
"""


def test_no_import_and_no_client_changes_a_logger(system):
    ensure_topics(system.settings)
    command = [sys.executable, "-c", HOST, system.broker, system.name]
    assert subprocess.check_output(command, text=True) == "[] 0 []\n"
