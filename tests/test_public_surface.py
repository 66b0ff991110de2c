"""The public surface may only grow: every line of tests/surface/public.txt stays true."""

import pytest

from tests.surface import LIST, declared, listed, observed


def check(found, sections):
    promised = {line for line in listed() if line.split()[0] in sections}
    problems = []
    if broken := sorted(promised - found):
        problems += ["Users rely on these, which are no longer true:", *broken]
    if new := sorted(found - promised):
        problems += ["These are new. To promise them, run `python -m tests.surface`:", *new]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_what_the_code_declares_is_what_is_listed():
    check(declared.lines(), declared.SECTIONS)


def test_what_a_running_system_shows_is_what_is_listed(system):
    check(observed.lines(system), observed.SECTIONS)


def test_the_list_is_sorted_and_every_line_of_it_is_checked():
    assert LIST.read_text().splitlines() == sorted(listed())
    assert {line.split()[0] for line in listed()} == {*declared.SECTIONS, *observed.SECTIONS}
