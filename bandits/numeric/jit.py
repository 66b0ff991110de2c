"""How numba compiles the core.

State is a tree of named tuples whose leaves are numbers and arrays. `@compiled` lets kernels call
a tuple's methods, so a policy reads as an ordinary class and one generic kernel serves them all.
Compiled code runs without numba's reference counting, which would cost more than the arithmetic.
It therefore cannot allocate or return arrays: write loops, and work in a `scratch` array.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from inspect import Parameter, Signature, isfunction, signature
from pathlib import Path
from typing import Any, TypeVar

import numba
import xxhash
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload_method, register_jitable
from numba.np.arrayobj import populate_array

from evenhand.bandits.cache import cache_folder

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])

# No reordering of sums: which order ran would depend on where the arrays lie, and not on the seed.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_OPTIONS["no_cfunc_wrapper"] = True  # nothing calls one, and it would hold a copy of the function
_INLINED = {**_OPTIONS, "forceinline": True}

_ARGUMENT_COUNTS: dict[str, int] = {}
_KEPT_ALIVE: list[Any] = []  # an entry point does not hold on to its machine code


def compiled(node: _Class) -> _Class:
    """Let kernels call this named tuple's methods.

    Across all such classes, methods of one name take equally many arguments, and no field shares
    a method's name.
    """
    _source(node.__module__)
    for name, member in vars(node).items():
        if isfunction(member) and not name.startswith("_"):
            count = len(signature(member).parameters)
            if _ARGUMENT_COUNTS.setdefault(name, count) != count:
                raise TypeError(f"{node.__name__}.{name} clashes with another compiled method")
            _dispatch(name, count)
    return node


def helper(function: _Function) -> _Function:
    """Let kernels call this function. Python still can, and runs it uncompiled."""
    _source(function.__module__)
    register_jitable(**_INLINED)(function)
    return function


@intrinsic  # type: ignore[untyped-decorator]
def unpack(typing_context: Any, buffer: Any, dtype: Any) -> Any:
    """`np.frombuffer` for kernels: numba's own needs reference counting."""
    result = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source = context.make_array(buffer)(context, builder, arguments[0])
        view, item = (
            context.make_array(result)(context, builder),
            context.get_data_type(dtype.dtype),
        )
        size = context.get_constant(types.intp, context.get_abi_sizeof(item))
        data = builder.bitcast(source.data, item.as_pointer())
        shape = [builder.sdiv(source.nitems, size)]
        populate_array(view, data=data, shape=shape, strides=[size], itemsize=size, meminfo=None)
        return view._getvalue()

    return result(buffer, dtype), generate


def specialise(function: _Function, *example: Any) -> _Function:
    """Compile `function` for arguments like these, or load it from the cache.

    The result skips numba's check of argument types, which takes longer than a decision, so it
    must be given exactly the types of the example.
    """
    entry: _Function = _compile(function, tuple(map(numba.typeof, example)))
    return entry


@cache
def _dispatch(name: str, count: int) -> None:
    def find(node: Any, *arguments: Any) -> Any:
        return getattr(node.instance_class, name, None)

    # numba would pack *arguments into one tuple.
    parameters = [Parameter(f"a{i}", Parameter.POSITIONAL_OR_KEYWORD) for i in range(count)]
    find.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    overload_method(types.BaseNamedTuple, name, strict=False, jit_options=_INLINED)(find)


@cache
@global_compiler_lock  # type: ignore[untyped-decorator]  # CACHE_DIR is shared by all threads
def _compile(function: Any, argument_types: tuple[Any, ...]) -> Any:
    # numba notices edits to the kernel's own file only. Naming the folder after all the code
    # that goes into it makes a stale kernel impossible.
    digest = xxhash.xxh3_64(str(argument_types).encode())
    for module in sorted(_with_imports({function.__module__, *_modules(argument_types)})):
        digest.update(_source(module))
    dispatcher, usual = numba.njit(**_OPTIONS)(function), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder("kernels") / digest.hexdigest())
    with suppress(RuntimeError):  # no folder can be written, so each process compiles
        dispatcher.enable_caching()
    numba.config.CACHE_DIR = usual
    _KEPT_ALIVE.append(dispatcher)
    return dispatcher.compile(argument_types)


@cache
def _source(module: str) -> bytes:
    """Read at import where we can: by the time of compiling, the file may have been upgraded."""
    return Path(sys.modules[module].__file__ or "").read_bytes()


def _modules(numba_types: Any) -> Iterator[str]:
    for numba_type in numba_types:
        if isinstance(numba_type, types.BaseNamedTuple):
            yield from (numba_type.instance_class.__module__, type(numba_type).__module__)
        if isinstance(numba_type, types.BaseTuple):
            yield from _modules(numba_type.types)


def _with_imports(modules: set[str]) -> set[str]:
    imported = {
        home
        for module in modules
        for value in vars(sys.modules[module]).values()
        if str(home := getattr(value, "__module__", "")).startswith("evenhand.")
    }
    return modules if imported <= modules else _with_imports(modules | imported)
