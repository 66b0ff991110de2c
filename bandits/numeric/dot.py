"""A dot product for kernels, in vector instructions.

The compiler may not reorder a sum (see `jit.py`), so a plain loop waits for each addition in turn.
This one keeps several sums side by side, and its order of additions is still fixed.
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
    total: float = _dot(left, right)
    return total


@intrinsic  # type: ignore[untyped-decorator]
def _dot(typing_context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(ir.DoubleType(), _LANES)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

        def block(array: Any, number: Any) -> Any:
            blocks = ir.VectorType(array.data.type.pointee, _LANES).as_pointer()
            values = builder.load(builder.gep(builder.bitcast(array.data, blocks), [number]), "", 1)
            return values if values.type == wide else builder.fpext(values, wide)

        sums = cgutils.alloca_once(builder, wide)
        builder.store(wide([0.0] * _LANES), sums)
        length = arrays[0].nitems
        with cgutils.for_range(builder, builder.udiv(length, length.type(_LANES))) as loop:
            terms = builder.fmul(*(block(each, loop.index) for each in arrays), flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), terms, flags=["contract"]), sums)
        total = builder.load(sums)
        parts = [builder.extract_element(total, length.type(lane)) for lane in range(_LANES)]
        while half := len(parts) // 2:
            parts = list(map(builder.fadd, parts[:half], parts[half:]))
        return parts[0]

    is_contiguous = left.layout == right.layout == "C"
    return (types.float64(left, right), generate) if is_contiguous else None
