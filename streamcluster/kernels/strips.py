"""Vectors that hold one value from each centre of a *strip*: two registers wide."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamcluster.kernels.jit import target_cpu
from streamcluster.kernels.vectors import (
    Vector,
    address_of,
    call_llvm,
    declared,
    joined,
    shuffled,
    splat,
)

_FEATURES = target_cpu()[2]
STRIP = 32 if "+avx512f" in _FEATURES else 16 if "+avx2" in _FEATURES else 8
# VNNI multiplies bytes at four times the rate of float32.
FAST_BYTES = ("+avx512vnni" if STRIP == 32 else "+avxvnni") in _FEATURES
_FLOATS = Vector(types.float32, STRIP)
_Typed = tuple[Any, Any]


@intrinsic
def load_strip(typer: Any, array: Any, position: Any) -> _Typed:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), STRIP)
        address = builder.bitcast(address_of(context, builder, array, *args), vector.as_pointer())
        return builder.load(address, align=1, typ=vector)

    return Vector(array.dtype, STRIP)(array, types.intp), build


@intrinsic
def add_word_products(typer: Any, words: Any, word: Any, sums: Any) -> _Typed:
    """`sums` plus each lane's product with one word: a float32, or four bytes in an int32.

    The lanes' bytes are unsigned and the word's signed. Bytes need FAST_BYTES.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if words.dtype == types.float32:
            return call_llvm(builder, "fmuladd", args[0], splat(builder, args[1], STRIP), args[2])
        half, factor = STRIP // 2, splat(builder, args[1], STRIP // 2)
        kind = ir.FunctionType(factor.type, [factor.type] * 3)
        name = f"llvm.x86.avx512.vpdpbusd.{32 * half}"
        multiply, parts = declared(builder.module, kind, name), []
        for start in (0, half):
            own, so_far = (shuffled(builder, v, v, range(start, start + half)) for v in args[::2])
            parts.append(builder.call(multiply, [so_far, own, factor]))
        return joined(builder, parts)

    return sums(words, words.dtype, sums), build


@intrinsic
def as_floats(typer: Any, vector: Any) -> _Typed:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(_FLOATS)
        return args[0] if vector == _FLOATS else builder.sitofp(args[0], floats)

    return _FLOATS(vector), build


@intrinsic
def rounded(typer: Any, vector: Any) -> _Typed:
    return vector(vector), lambda _, builder, __, args: call_llvm(builder, "rint", *args)


@intrinsic
def not_above(typer: Any, a: Any, b: Any) -> _Typed:
    """A bit for each lane in which a <= b, or either is NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *args), ir.IntType(STRIP))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), build


@intrinsic
def least(typer: Any, vector: Any) -> _Typed:
    """The lowest lane, if none is NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        while (half := value.type.count // 2) > 0:
            low, high = (shuffled(builder, value, value, range(i, i + half)) for i in (0, half))
            value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), build


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> _Typed:
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(
        args[0], ir.IntType(1)(1)
    )
