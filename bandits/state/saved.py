"""The file that `Recommender.save` writes. `docs/formats.md` describes it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import zstandard
from msgspec import Meta

from evenhand.bandits.catalogue.catalogue import CatalogueState
from evenhand.bandits.catalogue.change import DEFAULT_MAX_ARMS, CatalogueChange, MaxArms
from evenhand.bandits.catalogue.eviction import TrafficClock
from evenhand.bandits.errors import InvalidInput, StateMismatch
from evenhand.bandits.inputs.rewards import Aggregate, check_reward_events
from evenhand.bandits.numeric.stored_array import StoredArray
from evenhand.bandits.state.partition import Blocks, Partition, PrivateState

_MAGIC = b"evenhand recommender "
FORMAT = 2


class RecommenderOptions(msgspec.Struct, frozen=True):
    """A Recommender's arguments, other than its arms."""

    policy: str
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None
    wait: Annotated[int, Meta(ge=1, le=2**60)]
    default_reward: float | None
    reward_range: tuple[float, float]
    max_columns: Annotated[int, Meta(ge=1, le=1024)]
    model_memory: Annotated[float, Meta(gt=0)]
    max_arms: MaxArms = DEFAULT_MAX_ARMS
    max_shows: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    skip_rewarded: bool = False
    aggregate: Aggregate = "first"
    reward_events: dict[str, float] = {}

    def __post_init__(self) -> None:
        low, high = self.reward_range
        if not -1e12 <= low < high <= 1e12:
            raise ValueError(f"reward_range must be (low, high), got {self.reward_range}")
        if self.default_reward is not None and not low <= self.default_reward <= high:
            raise ValueError(f"default_reward {self.default_reward} is outside reward_range")
        check_reward_events(self.reward_events, low, high)

    @classmethod
    def checked(cls, **arguments: Any) -> "RecommenderOptions":
        try:
            return msgspec.convert(arguments, cls)
        except ValueError as error:
            raise InvalidInput(str(error).replace("$.", "")) from None


class SavedRecommender(msgspec.Struct):
    options: RecommenderOptions
    catalogue: CatalogueChange
    sums: Blocks
    private: PrivateState
    derived: Blocks  # could be rebuilt from the sums, but not to the last bit
    decisions: int
    logs: list[str]
    catalogue_state: CatalogueState | None = None  # these three are new in format 2
    last_named: StoredArray | None = None
    clock: TrafficClock = msgspec.field(default_factory=TrafficClock)
    # From `model save`: the users who were forgotten and came back, and when they were forgotten.
    forgotten: dict[str, int] = {}

    @classmethod
    def of(
        cls,
        options: RecommenderOptions,
        partition: Partition,
        decisions: int,
        logs: list[str],
        clock: TrafficClock,
    ) -> "SavedRecommender":
        """Copy a partition, sharing no memory with it."""
        registry = partition.registry
        derived = {
            label: {path: StoredArray.of(array) for path, array in model.derived.items()}
            for label, model in registry.models.items()
        }
        sums, private = partition.dump(all_sums=True, all_private=True)
        catalogue, named = registry.catalogue, StoredArray.of(registry.last_named.times)
        saved = cls(options, catalogue.as_change(), sums, private, derived, decisions, logs)
        saved.catalogue_state, saved.last_named, saved.clock = catalogue.state(), named, clock
        return msgspec.msgpack.decode(msgspec.msgpack.encode(saved), type=cls)

    def restore(self, partition: Partition) -> None:
        """Fill an empty partition."""
        partition.registry.restore(self.catalogue, self.catalogue_state)
        if self.last_named:
            partition.registry.last_named.merge(self.last_named.values())
        partition.load_sums(self.sums)
        partition.load_private(self.private)
        for label, model in partition.registry.models.items():
            model.refresh()
            # An older file does not say how far its inverses have drifted, so those stay rebuilt.
            if self.derived[label].keys() == model.derived.keys():
                for path, block in self.derived[label].items():
                    block.write_into(model.derived[path])


def write_saved(path: str | os.PathLike[str], saved: SavedRecommender) -> None:
    body = zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(saved))
    unfinished = Path(f"{os.fspath(path)}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with unfinished.open("wb") as file:
            file.write(_MAGIC + b"%d\n" % FORMAT + body)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read_saved(path: str | os.PathLike[str]) -> SavedRecommender:
    head, _, body = Path(path).read_bytes().partition(b"\n")
    if not (found := re.fullmatch(_MAGIC + rb"(\d{1,9})", head)):
        raise InvalidInput(f"{path} is not a saved Recommender")
    if not 1 <= int(found[1]) <= FORMAT:
        raise StateMismatch(
            f"{path} is in format {int(found[1])}, from a later release; upgrade evenhand"
        )
    # As a stream: `zstandard.decompress` allocates whatever size a damaged header claims.
    frame = zstandard.ZstdDecompressor().decompressobj()
    with damage_errors(path):
        content = frame.decompress(body)
        if not frame.eof:
            raise InvalidInput(f"{path} is damaged: it ends too soon")
        saved = msgspec.msgpack.decode(content, type=SavedRecommender)
        # Restoring allocates by an array's shape and rows, so those must match what it holds.
        for blocks in (
            *saved.sums.values(),
            *saved.private.arrays.values(),
            *saved.derived.values(),
        ):
            if any(block.values().ndim == 0 or block.rows is not None for block in blocks.values()):
                raise ValueError("an array is not whole")
        return saved


@contextmanager
def damage_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn what goes wrong in reading or restoring a file into InvalidInput."""
    try:
        yield
    except InvalidInput:
        raise
    except (zstandard.ZstdError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InvalidInput(f"{path} is damaged: {error}") from None
