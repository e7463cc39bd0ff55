"""A portable SIMD vector type for Numba, on LLVM's vectors.

A *wide* vector holds one value from each row of a tile. It spans as many registers as leave room
for six accumulators; LLVM splits it into whatever the processor has. Positions are flat offsets
into C-contiguous arrays and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from streamcluster.kernels.jit import target_cpu

_I32 = ir.IntType(32)
_Typed = tuple[Any, Callable[..., Any]]


def declared(module: Any, kind: Any, name: str) -> Any:
    return module.globals.get(name) or ir.Function(module, kind, name)


def _wide_bytes() -> int:
    triple, name, features = target_cpu()
    if "+avx512f" in features:
        return 4 * 64
    if triple.startswith(("aarch64", "arm64")):
        return 4 * 16
    return 2 * 16 if name in ("generic", "x86-64") or "-avx," in features else 2 * 32


WIDE_BYTES = _wide_bytes()
# x86 multiplies pairs of 16-bit integers at up to twice the rate of float32.
_PAIR_LANES = 16 if "+avx512bw" in target_cpu()[2] else 8 if "+avx2" in target_cpu()[2] else 0
FAST_PAIRS = _PAIR_LANES > 0


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


_QUAD = Vector(types.float64, 4)
RUN = 64  # values in a *run*, on every processor: a whole number of any wide vectors


def _wide(array: Any) -> Vector:
    return Vector(array.dtype, WIDE_BYTES * 8 // array.dtype.bitwidth)


def address_of(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


def _load(builder: Any, address: Any, element: Any, count: int) -> Any:
    vector = ir.VectorType(element, count)
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def shuffled(builder: Any, a: Any, b: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))


def joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    left, right = (
        joined(builder, parts[: len(parts) // 2]),
        joined(builder, parts[len(parts) // 2 :]),
    )
    return shuffled(builder, left, right, range(2 * left.type.count))


def splat(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return shuffled(builder, one, one, [0] * count)


def call_llvm(builder: Any, name: str, *args: Any) -> Any:
    vector = args[0].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}"
    kind = ir.FunctionType(vector, [a.type for a in args])
    function = declared(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


@intrinsic
def lanes(typer: Any, array: Any) -> _Typed:
    """How many values of the array's dtype a wide vector holds."""
    return types.intp(array), lambda context, *_: context.get_constant(
        types.intp, _wide(array).count
    )


@intrinsic
def load(typer: Any, array: Any, position: Any) -> _Typed:
    """The wide vector that starts at a position."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = address_of(context, builder, array, *args)
        return _load(builder, address, context.get_value_type(array.dtype), _wide(array).count)

    return _wide(array)(array, types.intp), build


@intrinsic
def load_run(typer: Any, array: Any, position: Any) -> _Typed:
    """`RUN` consecutive values, whose `total` does not depend on the processor."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = address_of(context, builder, array, *args)
        return _load(builder, address, context.get_value_type(array.dtype), RUN)

    return Vector(array.dtype, RUN)(array, types.intp), build


def _widen(builder: Any, values: Any) -> Any:
    doubles = ir.VectorType(ir.DoubleType(), values.type.count)
    return values if values.type == doubles else builder.fpext(values, doubles)


@intrinsic
def load_quad(typer: Any, array: Any, position: Any) -> _Typed:
    """Four consecutive values, as float64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = address_of(context, builder, array, *args)
        return _widen(builder, _load(builder, address, context.get_value_type(array.dtype), 4))

    return _QUAD(array, types.intp), build


@intrinsic
def load_tail(typer: Any, array: Any, position: Any, count: Any) -> _Typed:
    """As `load_quad`, but zero after `count` values, whose memory is not touched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), 4)
        address = builder.bitcast(
            address_of(context, builder, array, *args[:2]), vector.as_pointer()
        )
        limit = splat(builder, builder.trunc(args[2], _I32), 4)
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(4))), limit)
        kind = ir.FunctionType(vector, [address.type, _I32, mask.type, vector])
        name = f"llvm.masked.load.v4f{array.dtype.bitwidth}.p0"
        function = declared(builder.module, kind, name)
        return _widen(builder, builder.call(function, [address, _I32(1), mask, vector(None)]))

    return _QUAD(array, types.intp, types.intp), build


@intrinsic
def quad(typer: Any, a: Any, b: Any, c: Any, d: Any) -> _Typed:
    """Four float64 values as a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(_QUAD)(None)
        for lane, value in enumerate(args):
            result = builder.insert_element(result, value, _I32(lane))
        return result

    return _QUAD(*[types.float64] * 4), build


@intrinsic
def store(typer: Any, array: Any, position: Any, vector: Any) -> _Typed:
    """Overwrite the array with a vector from a position on, truncating if it holds integers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, values = address_of(context, builder, array, *args[:2]), args[2]
        if isinstance(array.dtype, types.Integer) and isinstance(vector.dtype, types.Float):
            integers = ir.VectorType(context.get_value_type(array.dtype), vector.count)
            values = builder.fptosi(values, integers)
        builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)

    return types.void(array, types.intp, vector), build


@intrinsic
def at(typer: Any, array: Any, position: Any) -> _Typed:
    """One value, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, array, *args))

    return array.dtype(array, types.intp), build


@intrinsic
def broadcast(typer: Any, array: Any, position: Any) -> _Typed:
    """One value of the array in every lane of a wide vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(address_of(context, builder, array, *args))
        return splat(builder, value, _wide(array).count)

    return _wide(array)(array, types.intp), build


@intrinsic
def full_like(typer: Any, vector: Any, value: Any) -> _Typed:
    """A vector of the same type with `value` in every lane."""
    return vector(vector, vector.dtype), lambda _, builder, __, args: splat(
        builder, args[1], vector.count
    )


@intrinsic
def prefetch(typer: Any, array: Any, position: Any) -> _Typed:
    """Start fetching a cache line. Harmless past the end of the array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(
            address_of(context, builder, array, *args), ir.IntType(8).as_pointer()
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = declared(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(2), _I32(1)])

    return types.void(array, types.intp), build


def _row_addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    array, offsets = signature.args[:2]
    addresses = []
    for lane in range(_wide(array).count):
        slot = builder.add(args[2], args[2].type(lane))
        offset = builder.load(address_of(context, builder, offsets, args[1], slot))
        addresses.append(address_of(context, builder, array, args[0], builder.add(offset, args[3])))
    return addresses


@intrinsic
def column(typer: Any, array: Any, offsets: Any, first: Any, index: Any) -> _Typed:
    """One column of the rows that start at `offsets[first:]`, a row in each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(_wide(array))(None)
        for lane, address in enumerate(_row_addresses(context, builder, signature, args)):
            result = builder.insert_element(result, builder.load(address), _I32(lane))
        return result

    return _wide(array)(array, offsets, types.intp, types.intp), build


@intrinsic
def four_columns(typer: Any, array: Any, offsets: Any, first: Any, index: Any) -> _Typed:
    """Four neighbouring columns at once, by 4 x 4 transposes, which every processor does well."""
    wide = _wide(array)
    result = types.UniTuple(wide, 4)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(array.dtype)
        rows = [
            _load(builder, a, element, 4) for a in _row_addresses(context, builder, signature, args)
        ]

        def mix(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
            order = [
                group + p % 4 + wide.count * (p // 4)
                for group in range(0, wide.count, 4)
                for p in pattern
            ]
            return shuffled(builder, a, b, order)

        a, b, c, d = (joined(builder, rows[i::4]) for i in range(4))
        columns = [
            mix(mix(a, b, pair), mix(c, d, pair), half)
            for pair in ((0, 4, 1, 5), (2, 6, 3, 7))
            for half in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]
        return context.make_tuple(builder, result, columns)

    return result(array, offsets, types.intp, types.intp), build


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> _Typed:
    """a * b + c, in one rounding where the processor can."""
    return a(a, b, c), lambda _, builder, __, args: call_llvm(builder, "fmuladd", *args)


@intrinsic
def sqrt(typer: Any, vector: Any) -> _Typed:
    return vector(vector), lambda _, builder, __, args: call_llvm(builder, "sqrt", *args)


@intrinsic
def absolute(typer: Any, vector: Any) -> _Typed:
    return vector(vector), lambda _, builder, __, args: call_llvm(builder, "fabs", *args)


@intrinsic
def if_less(typer: Any, a: Any, b: Any, then: Any, otherwise: Any) -> _Typed:
    """Lane by lane: `then` where a < b, else (NaN included) `otherwise`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return then(a, b, then, otherwise), build


def _bits(builder: Any, vector: Vector, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count))


@intrinsic
def tag(typer: Any, vector: Any, number: Any) -> _Typed:
    """Overwrite the three lowest bits of every lane, so that a minimum says where it came from."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _bits(builder, vector, args[0])
        mark = splat(builder, builder.zext(args[1], bits.type.element), vector.count)
        cleared = builder.and_(bits, ir.Constant(bits.type, [-8] * vector.count))
        return builder.bitcast(builder.or_(cleared, mark), args[0].type)

    return vector(vector, types.uint8), build


@intrinsic
def tag_of(typer: Any, vector: Any) -> _Typed:
    """The numbers that `tag` left in the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        small = builder.trunc(_bits(builder, vector, args[0]), ir.VectorType(_I32, vector.count))
        marks = builder.and_(small, ir.Constant(small.type, [7] * vector.count))
        return builder.sitofp(marks, args[0].type)

    return vector(vector), build


@intrinsic
def round_pair(typer: Any, a: Any, b: Any) -> _Typed:
    """Two vectors rounded to 16-bit integers, side by side in 32-bit lanes."""
    integers = ir.VectorType(_I32, a.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.fptosi(call_llvm(builder, "rint", x), integers) for x in args)
        low = builder.and_(low, ir.Constant(integers, [0xFFFF] * a.count))
        return builder.or_(low, builder.shl(high, ir.Constant(integers, [16] * a.count)))

    return Vector(types.int32, a.count)(a, b), build


@intrinsic
def load_pairs(typer: Any, array: Any, position: Any, like: Any) -> _Typed:
    """As many 32-bit integers as the vector `like` has lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, address_of(context, builder, array, *args[:2]), _I32, like.count)

    return Vector(types.int32, like.count)(array, types.intp, like), build


@intrinsic
def add_pair_products(typer: Any, pairs: Any, pair: Any, sums: Any) -> _Typed:
    """`sums` plus each lane's dot product with one 16-bit `pair`. Only if FAST_PAIRS."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not FAST_PAIRS:
            return args[2]
        count = _PAIR_LANES
        halves = ir.VectorType(ir.IntType(16), 2 * count)
        kind = ir.FunctionType(ir.VectorType(_I32, count), [halves, halves])
        name = "llvm.x86.avx512.pmaddw.d.512" if count == 16 else "llvm.x86.avx2.pmadd.wd"
        multiply = declared(builder.module, kind, name)
        factor, products = builder.bitcast(splat(builder, args[1], count), halves), []
        for start in range(0, pairs.count, count):
            register = shuffled(builder, args[0], args[0], range(start, start + count))
            products.append(builder.call(multiply, [builder.bitcast(register, halves), factor]))
        return builder.add(args[2], joined(builder, products))

    return sums(pairs, types.int32, sums), build


@intrinsic
def to_floats(typer: Any, integers: Any, like: Any) -> _Typed:
    return like(integers, like), lambda _, builder, __, args: builder.sitofp(args[0], args[1].type)


@intrinsic
def total(typer: Any, vector: Any) -> _Typed:
    """The sum of the lanes, in a fixed order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        while (half := value.type.count // 2) > 0:
            low = shuffled(builder, value, value, range(half))
            value = builder.fadd(low, shuffled(builder, value, value, range(half, 2 * half)))
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), build


def _define_operator(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(typer: Any, a: Any, b: Any) -> _Typed:
        return a(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
