"""One policy's kernels, each compiled or loaded when it is first used."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from evenhand.bandits.kernels.batches import (
    BoundSlot,
    add_pending,
    choose_batch,
    learn_batch,
    observe_batch,
    score_one,
)
from evenhand.bandits.metrics.shows import add_shows, read_shows
from evenhand.bandits.numeric.jit import specialise
from evenhand.bandits.numeric.native import NativeTree, native_converter

_Kernel = Callable[..., None]
_NO_ROWS, _NO_FLAGS = np.zeros(0, np.int64), np.zeros(0, np.bool_)


class SlotKernels:
    """A kernel that takes a slot must be given it through `to_native`."""

    example: BoundSlot  # any slot of the policy, which gives the types

    def load_rare(self) -> None:
        _ = self.add_pending, self.add_shows, self.read_shows, self.observe

    @cached_property
    def to_native(self) -> Callable[[BoundSlot], NativeTree]:
        return native_converter(self.example)

    @cached_property
    def choose(self) -> _Kernel:
        return specialise(choose_batch, self.to_native(self.example), b"", b"", b"", bytearray())

    @cached_property
    def learn(self) -> _Kernel:
        return specialise(learn_batch, self.to_native(self.example), b"", b"", b"", b"", 0, 0.0)

    @cached_property
    def score(self) -> _Kernel:
        return specialise(score_one, self.to_native(self.example), b"", 0, _NO_ROWS, _NO_ROWS, 0.0)

    @cached_property
    def add_pending(self) -> _Kernel:
        return specialise(add_pending, self.to_native(self.example), b"", 0.0)

    @cached_property
    def observe(self) -> _Kernel:
        slot = self.to_native(self.example)
        return specialise(observe_batch, slot, _NO_ROWS, _NO_ROWS, _NO_FLAGS)

    @cached_property
    def add_shows(self) -> _Kernel:
        return specialise(add_shows, self.example.shows, 0, b"", 0.0, False)

    @cached_property
    def read_shows(self) -> _Kernel:
        return specialise(read_shows, self.example.shows, 0, 0.0, np.zeros(0), _NO_FLAGS)
