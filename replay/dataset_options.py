"""How to read a dataset. Kept apart from the datasets so that the command line needs no numpy."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Final, Literal

from evenhand.bandits.errors import InvalidInput

ALL: Final = "all"


@dataclass(frozen=True)
class DatasetOptions:
    """The dataset flags, each None unless given.

    `load_dataset` leaves `keep_features` to its caller, who draws the columns once per run.
    """

    label: str | None = None
    user: str | None = None
    item: str | None = None
    rating: str | None = None
    threshold: float | None = None
    items: int | Literal["all"] | None = None
    user_features: Path | None = None
    keep_features: float | None = None
    history: float | None = None
    time: str | None = None
    by_time: bool | None = None
    interactions: bool | None = None
    event_type: tuple[str, ...] | None = None
    matrix: bool | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InvalidInput(f"--threshold must be a finite number, not {self.threshold}")
        if self.items not in (None, ALL) and not (isinstance(self.items, int) and self.items > 1):
            raise InvalidInput(f"--items must be 2 or more, or {ALL}, not {self.items!r}")
        if self.history is not None and not 0 < self.history < 1:
            raise InvalidInput(f"--history is a share between 0 and 1, not {self.history:g}")
        for name in ("rating", "threshold"):
            if self.interactions and getattr(self, name) is not None:
                raise InvalidInput(f"{_flag(name)} does not apply to --interactions, which all pay")
        if self.keep_features is not None and not 0 < self.keep_features <= 1:
            raise InvalidInput(
                f"--keep-features is a share above 0 and at most 1, not {self.keep_features:g}"
            )

    def as_flags(self) -> list[str]:
        """Return the arguments that give another process the same options.

        >>> DatasetOptions(threshold=-1.5, keep_features=0.25).as_flags()
        ['--threshold=-1.5', '--keep-features=0.25']
        """
        flags = []
        for name, value in self._given().items():
            if isinstance(value, bool):
                flags.append(_flag(name if value else f"no_{name}"))
            else:
                values = value if isinstance(value, tuple) else [value]
                flags += [f"{_flag(name)}={each}" for each in values]
        return flags

    def allow_only(self, allowed: Collection[str], subject: str) -> None:
        """Refuse an option that `subject` would ignore."""
        for name in self._given():
            if name not in allowed and name != "keep_features":
                others = f", which takes {', '.join(map(_flag, allowed))}" if allowed else ""
                raise InvalidInput(f"{_flag(name)} does not apply to {subject}{others}")

    def _given(self) -> dict[str, object]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        # Only a header has two switches. The others, when off, are not given.
        return {name: on for name, on in given.items() if on is not False or name == "header"}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
