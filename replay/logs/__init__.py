"""Logs of decisions and their rewards, in and out. `docs/logs.md` describes the formats."""

from evenhand.replay.logs.logged_round import Log, LoggedRound, RoundSource
from evenhand.replay.logs.reading import load_log, load_shown, open_log, read_log
from evenhand.replay.logs.tabular import LogColumns
from evenhand.replay.logs.writing import FORMATS, log_format, write_compact_log, write_log

__all__ = [
    "FORMATS",
    "Log",
    "LogColumns",
    "LoggedRound",
    "RoundSource",
    "load_log",
    "load_shown",
    "log_format",
    "open_log",
    "read_log",
    "write_compact_log",
    "write_log",
]
