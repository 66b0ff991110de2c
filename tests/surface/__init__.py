"""What users can rely on, as lines of text. The first word of a line is its section."""

from pathlib import Path

LIST = Path(__file__).with_name("public.txt")


def listed():
    return set(LIST.read_text().splitlines())
