"""Handing a tree of arrays to a kernel in one copy.

On every call, numba converts each array of each argument, and a policy's state has dozens. That
takes longer than a decision. A `NativeTree` is a tree that has been converted once. A kernel takes
it in place of the named tuple, and sees no difference.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from evenhand.bandits.numeric.jit import specialise


class NativeTree(bytes):
    """A named tuple as compiled code lays it out, with pointers into its arrays."""

    tree: Any  # which keeps those arrays alive


def native_converter(example: Any) -> Callable[[Any], NativeTree]:
    """Return a function that converts named tuples of exactly this one's type."""
    kind, context = numba.typeof(example), cpu_target.target_context
    write = specialise(_write_tree, example, bytearray())
    size = context.get_abi_sizeof(context.get_value_type(kind))

    def convert(tree: Any) -> NativeTree:
        write(tree, out := bytearray(size))
        native = NativeTree(out)
        native.tree = tree
        return native

    return convert


class _NativeTreeType(types.NamedTuple):  # type: ignore[misc]
    def __init__(self, kind: Any) -> None:
        super().__init__(kind.types, kind.instance_class)
        self.name = f"native {kind.name}"


register_model(_NativeTreeType)(models.TupleModel)
typeof_impl.register(NativeTree, lambda native, _: _NativeTreeType(numba.typeof(native.tree)))


@unbox(_NativeTreeType)  # type: ignore[untyped-decorator]
def _read_tree(kind: Any, native: Any, unboxer: Any) -> Any:
    builder, pointer = unboxer.builder, unboxer.context.get_value_type(kind).as_pointer()
    data = builder.bitcast(unboxer.pyapi.bytes_as_string(native), pointer)
    return NativeValue(builder.load(data, align=1))


def _write_tree(tree: Any, out: bytearray) -> None:
    _store(tree, out)


@intrinsic  # type: ignore[untyped-decorator]
def _store(typing_context: Any, tree: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value, data = arguments[0], context.make_array(out)(context, builder, arguments[1]).data
        builder.store(value, builder.bitcast(data, value.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(tree, out), generate
