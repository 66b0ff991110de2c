"""Dot products for kernels, in vector instructions.

The compiler may not reorder a sum (see `jit.py`), so a plain loop waits for each addition in turn.
These keep several sums side by side, and their order of additions is still fixed. The compiler
splits the vectors to suit the processor.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from evenhand.bandits.numeric.jit import helper

_LANES = 8


@helper
def dot(left: NDArray[Any], right: NDArray[Any]) -> float:
    """Sum in float64 over the length of `left`, which is a multiple of 8. For kernels only."""
    return dots(left, (right,))[0]


@helper
def dots(left: NDArray[Any], rights: tuple[NDArray[Any], ...]) -> tuple[float, ...]:
    """As `dot` for each of `rights`. Memory delivers several arrays faster than one."""
    totals: tuple[float, ...] = _dots(left, rights)
    return totals


@intrinsic  # type: ignore[untyped-decorator]
def _dots(typing_context: Any, left: Any, rights: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.DoubleType(), _LANES)
        shared = context.make_array(left)(context, builder, arguments[0])
        arrays = [
            context.make_array(rights.dtype)(context, builder, value)
            for value in cgutils.unpack_tuple(builder, arguments[1])
        ]
        length = shared.nitems

        def block(array: Any, number: Any) -> Any:
            blocks = ir.VectorType(array.data.type.pointee, _LANES).as_pointer()
            values = builder.load(builder.gep(builder.bitcast(array.data, blocks), [number]), "", 1)
            return values if values.type == wide else builder.fpext(values, wide)

        def total(sums: Any) -> Any:
            parts = [builder.extract_element(sums, length.type(lane)) for lane in range(_LANES)]
            while half := len(parts) // 2:
                parts = list(map(builder.fadd, parts[:half], parts[half:]))
            return parts[0]

        running = [cgutils.alloca_once_value(builder, wide([0.0] * _LANES)) for _ in arrays]
        with cgutils.for_range(builder, builder.udiv(length, length.type(_LANES))) as loop:
            factors = block(shared, loop.index)
            for array, sums in zip(arrays, running, strict=True):
                terms = builder.fmul(factors, block(array, loop.index), flags=["contract"])
                builder.store(builder.fadd(builder.load(sums), terms, flags=["contract"]), sums)
        totals = [total(builder.load(sums)) for sums in running]
        return context.make_tuple(builder, signature.return_type, totals)

    result = types.UniTuple(types.float64, len(rights))
    is_contiguous = left.layout == rights.dtype.layout == "C"
    return (result(left, rights), generate) if is_contiguous else None
