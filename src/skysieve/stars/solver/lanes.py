"""Arrays whose last axis holds `LANES` planes, and SIMD arithmetic on that axis for kernels.

With wavelength innermost, one pass over the stars serves `LANES` planes. Numba's own vectoriser
spends longer checking so short a loop than running it, so kernels use explicit LLVM vectors, which
compile to whatever width the processor has. A `row` counts groups of `LANES` from an array's start.
The solver's products also take arrays with a single lane, for the many fits of one image.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic, models, register_model

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.core.threads import share_out

LANES = 32

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_CACHE_LINE = 64
_VALUES_A_THREAD = 2**19
_TILE = 128
"""Pixels whose lanes stay in the first-level cache."""


class _Lanes(types.Type):  # type: ignore[misc]
    """Numba's name for one row held in registers."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(typed: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typed))


def _address(context: Any, builder: Any, signature: Any, values: Any, stride: int) -> Any:
    start = context.make_array(signature.args[0])(context, builder, values[0]).data
    element = builder.gep(start, [builder.mul(values[1], values[1].type(stride))])
    return builder.bitcast(element, _VECTOR.as_pointer())


def _holds_rows(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


def _accessors(stride: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Read and write `LANES` values, from `stride` * `index` on, in a contiguous float32 array."""

    def read(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, stride), align=4)

        return (_LANES(array, types.intp), emit) if _holds_rows(array) else None

    def write(_: Any, array: Any, index: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            builder.store(values[2], _address(context, builder, signature, values, stride), align=4)

        return (types.void(array, types.intp, _LANES), emit) if _holds_rows(array) else None

    return _instruction(read), _instruction(write)


load, store = _accessors(LANES)
"""By row."""
load_run, store_run = _accessors(1)
"""From any element on, for runs of pixels. The array must be `padded`."""


@_instruction
def first(_: Any, lanes: Any, count: Any) -> Any:
    """The first `count` lanes, and zero in the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kept = builder.fcmp_ordered("<", _VECTOR(list(range(LANES))), _splat(builder, values[1]))
        return builder.select(kept, values[0], _VECTOR(None))

    return _LANES(_LANES, types.float32), emit


@_instruction
def add_up(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        part = values[0]
        while half := part.type.count // 2:
            picks = (ir.VectorType(_INDEX, half)(list(range(at, at + half))) for at in (0, half))
            part = builder.fadd(*(builder.shuffle_vector(part, part, pick) for pick in picks))
        return builder.extract_element(part, _INDEX(0))

    return types.float32(_LANES), emit


def _splat(builder: Any, number: Any) -> Any:
    one = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, LANES)(None))


@_instruction
def spread(_: Any, number: Any) -> Any:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _splat(builder, values[0])

    return _LANES(types.float32), emit


@_instruction
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    """left * right + total."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(values[0], values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return _LANES(_LANES, _LANES, _LANES), emit


@_instruction
def multiply(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fmul(*values)

    return _LANES(_LANES, _LANES), emit


@kernel
def weight(weights: Array, pixel: int) -> Any:
    """A pixel's row of `weights` [y, x, lane], or [y, x] if all lanes have the same."""
    return load(weights, pixel) if weights.ndim == 3 else spread(weights.flat[pixel])


def padded(values: Array) -> Array:
    """A flat float32 copy, with enough zeros after it for a run from its last element."""
    return np.concatenate([values.ravel(), np.zeros(LANES)], dtype=np.float32)


def blank(*shape: int, lanes: int = LANES) -> Array:
    """Zeros [*shape, lane], aligned so that no load straddles two cache lines."""
    size = math.prod(shape) * lanes
    memory = np.zeros(size + _CACHE_LINE // 4, np.float32)
    skip = -memory.__array_interface__["data"][0] % _CACHE_LINE // 4
    return memory[skip : skip + size].reshape(*shape, lanes)


def fill(values: Array) -> Array:
    """`values` [..., count] as float32 [..., lane], with zeros up to a whole set of lanes."""
    filled = blank(*values.shape[:-1], lanes=max(-(-values.shape[-1] // LANES), 1) * LANES)
    filled[..., : values.shape[-1]] = values
    return filled


def alone(values: Array) -> Array:
    """`values` [...] as the only lane of a new float32 array [..., 1]."""
    return np.array(values[..., None], np.float32, order="C")


def shared(weights: Array) -> Array:
    """For `weight`: without the last axis, if there is one lane."""
    return weights.reshape(weights.shape[:2]) if weights.shape[2] == 1 else weights


def in_all_lanes(values: Array) -> Array:
    """`values` [...] as float32 [..., lane]. Unlike np.repeat, it releases the GIL."""
    return np.full((*values.shape, LANES), values.astype(np.float32)[..., None])


def interleave(planes: Array, usable: Array, factor: float, out: Array) -> None:
    """Copy `factor` * [plane, y, x] into `out` [y, x, lane], as zero where `usable` is NaN."""
    planes, usable = (np.ascontiguousarray(each, np.float32) for each in (planes, usable))
    flat = len(planes), -1
    _interleave(planes.reshape(flat), usable.reshape(flat), np.float32(factor), out.reshape(-1))


@kernel
def _interleave(planes: Array, usable: Array, factor: np.float32, out: Array) -> None:
    count, pixels = planes.shape
    one, other = np.zeros(_TILE * LANES, np.float32), np.zeros(_TILE * LANES, np.float32)
    for start in range(0, pixels, _TILE):
        size = min(_TILE, pixels - start)
        for lane in range(count):
            values, marks = planes[lane, start:], usable[lane, start:]
            row = one[lane * _TILE :]
            for at in range(size):
                value = factor * values[at]
                row[at] = value if marks[at] == marks[at] else np.float32(0)
        for at in range(np.uint64(count * _TILE), np.uint64(len(one))):
            one[at] = 0
        # Five perfect shuffles transpose 32 rows, and unlike a strided copy they vectorise.
        for _ in range(2):
            _shuffle(one, other, _TILE)
            _shuffle(other, one, _TILE)
        _shuffle(one, out[start * LANES :], size)


@kernel
def _shuffle(source: Array, target: Array, pixels: int) -> None:
    second = source[len(source) // 2 :]
    for at in range(pixels * LANES // 2):
        target[2 * at], target[2 * at + 1] = source[at], second[at]


def apply_sparse(matrix: Any, right: Array) -> Array:
    """A float32 CSR matrix times `right` [row, column], of one column or whole sets of lanes."""
    if right.shape[1] == 1:
        return np.asarray(matrix @ right, np.float32)
    out = np.empty((matrix.shape[0], right.shape[1]), np.float32)
    starts, columns = (np.asarray(each, np.int32) for each in (matrix.indptr, matrix.indices))
    right = np.ascontiguousarray(right, np.float32)

    def work(start: int, stop: int) -> None:
        _apply_sparse(starts[start:], columns, matrix.data, right, out[start:stop])

    share_out(work, len(out), _VALUES_A_THREAD // right.shape[1])
    return out


@kernel
def _apply_sparse(starts: Array, columns: Array, values: Array, right: Array, out: Array) -> None:
    sets = out.shape[1] // LANES
    for row in range(len(out)):
        for part in range(sets):
            total = spread(0)
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                term = load(right, columns[entry] * sets + part)
                total = multiply_add(spread(values[entry]), term, total)
            store(out, row * sets + part, total)


def weighted_squares(image: Array, weights: Array) -> Array:
    """[lane]: the sum of `weights * image**2` over [y, x, lane]."""
    if image.shape[2] == 1:
        return np.array([np.vdot(image * weights, image)])
    rows = blank(len(image))
    _weighted_squares(image, shared(weights), rows)
    return np.asarray(rows.sum(axis=0))


@kernel
def _weighted_squares(image: Array, weights: Array, rows: Array) -> None:
    height, width, _ = image.shape
    for y in range(height):
        total = spread(0)
        for pixel in range(y * width, (y + 1) * width):
            light = load(image, pixel)
            total = multiply_add(multiply(light, weight(weights, pixel)), light, total)
        store(rows, y, total)
