"""The compact log: JSON Lines that hold each change to the catalogue once.

`docs/logs.md` defines it. A file must give the same rounds for ever, so raise `VERSION` for any
change that would alter a reader's result, and keep reading the earlier versions.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.ids import as_id
from evenhand.replay.logs.compact_catalogue import ArmLine, CompactCatalogue, Narrowing, RemovalLine
from evenhand.replay.logs.logged_round import UNIT, LoggedRound
from evenhand.replay.logs.native import from_native

NAME, VERSION = "evenhand-compact-log", 1
_UNNARROWED = Narrowing()


class RoundWithCatalogue(NamedTuple):
    """A whole round, and what would let a reader work out its candidates."""

    round: LoggedRound
    changes: Iterable[ArmLine | RemovalLine]  # since the round before; may hold needless ones
    narrowing: Narrowing | None  # None if no rule would give them, as with a shortlist


class _FirstLine(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _RoundLine(Narrowing, tag_field="type", tag="round", kw_only=True):
    """The fields that a round of plain JSON Lines does not have."""

    shown: list[Any]  # not `arms`, so that lines cut from their file never pass for a plain log
    candidates: int  # how many; it shows when a line about an arm has been lost


def is_compact(record: Mapping[str, Any]) -> bool:
    return record.get("format") == NAME


def is_compact_fragment(record: Mapping[str, Any]) -> bool:
    """Say whether this is any line of a compact log but its first."""
    own_fields = {"arm": {"id", "position"}, "round": {"shown", "candidates"}}
    kind = record.get("type")
    return isinstance(kind, str) and kind in own_fields and own_fields[kind] <= record.keys()


def compact_lines(rounds: Iterable[RoundWithCatalogue]) -> Iterator[Any]:
    """Yield the lines of a file. A round lists whatever a reader would not work out exactly."""
    yield {"format": NAME, "version": VERSION}
    catalogue = CompactCatalogue()
    for round_, changes, narrowing in rounds:
        yield from filter(catalogue.apply, changes)
        eligible = round_.eligible
        assert eligible is not None
        is_implied = narrowing and catalogue.candidates(narrowing, round_.pinned) == eligible
        known = catalogue.features(eligible, round_.pinned)
        own = {arm: held for arm, held in round_.arm_features.items() if held != known.get(arm)}
        rest = msgspec.structs.replace(
            round_, eligible=None if is_implied else eligible, arm_features=own
        )
        fields = msgspec.to_builtins(rest)
        yield {
            "type": "round",
            **{"shown" if name == "arms" else name: value for name, value in fields.items()},
            "candidates": len(eligible),
            **msgspec.to_builtins(narrowing if is_implied else _UNNARROWED),
        }


class CompactReader:
    """Give it a file's lines in order. Files that were joined end to end read as one."""

    def __init__(self) -> None:
        self._catalogue = CompactCatalogue()

    def read(self, record: dict[str, Any]) -> LoggedRound | None:
        """Return the line's round, if it is one."""
        if is_compact(record):
            if (version := msgspec.convert(record, _FirstLine, strict=False).version) > VERSION:
                raise InvalidInput(f"version {version} is from a later release; upgrade evenhand")
            self._catalogue = CompactCatalogue()
            return None
        # Naming one class is several times quicker than naming their union.
        shape = _RoundLine if record.get("type") == "round" else ArmLine | RemovalLine
        line = msgspec.convert(record, shape, strict=False)
        if not isinstance(line, _RoundLine):
            as_id(line.id, "id")
            self._catalogue.apply(line)
            return None
        round_ = from_native(record | {"arms": line.shown}, UNIT)
        if round_.eligible is None:
            round_.eligible = self._catalogue.candidates(line, round_.pinned)
        if len(round_.eligible) != line.candidates:
            raise InvalidInput(
                f"the round had {line.candidates:,} candidates, but the file gives it "
                f"{len(round_.eligible):,}; lines about arms were lost, changed or put out of order"
            )
        known = self._catalogue.features(round_.eligible, round_.pinned)
        round_.arm_features = known | round_.arm_features if round_.arm_features else known
        return round_
