"""cublasLtMatmul: the heuristic's results, and a sample of the configurations of every algorithm id."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from conformance.backends.cuda.adapters import whole_name
from conformance.backends.cuda.calls import Address, Late
from conformance.backends.cuda.cublas.constants import CUDA_TYPES, BatchMode, LtPointerMode, Operation, Order
from conformance.backends.cuda.cublas.gemm.common import compute_type, declared, lowered, scalars_of
from conformance.backends.cuda.cublas.gemm.lt_fusion import (
    epilogue_attributes,
    float8_attributes,
    has_documented_scales,
)
from conformance.backends.cuda.cublas.lt_names import LtName
from conformance.backends.cuda.cublas.matmul import Layout, Matmul, MatmulCall, Setting
from conformance.backends.cuda.cublas.pointer_arrays import pointers
from conformance.backends.lowering.gemm_call import without_conjugation
from conformance.backends.protocol import Algorithm, Lowering, Offer, Ranked, Unsupported
from conformance.corpus.selection import matches
from conformance.ops.fields import Placement
from conformance.ops.gemm.case import GemmCase
from conformance.ops.gemm.matrices import Matrix

if TYPE_CHECKING:
    from conformance.backends.cuda.cublas.lt_runner import LtRunner
    from conformance.backends.cuda.device import Device

_INT8_ALIGNMENT = 4


def lowerings(case: GemmCase) -> list[Lowering | None]:
    return [without_conjugation(case) if case.c.conjugated or case.d.conjugated else None]


def describe(case: GemmCase, algorithm: str) -> MatmulCall:
    return MatmulCall(matmul_of(case), LtName.parse(algorithm))


def _runner(device: "Device", case: GemmCase) -> "LtRunner":
    from conformance.backends.cuda.cublas.lt_runner import LtRunner

    (lowering,) = lowerings(case)
    matmul = matmul_of(lowered(case, lowering))
    return LtRunner(device, matmul, lambda one: declared(case, one.tensor_cores, one.sums_in_output_type), lowering)


def offer(device: "Device", case: GemmCase) -> Offer:
    # Each size of case starts at its own place in the sample, so that a corpus covers all of it.
    start = zlib.crc32(f"{case.m} {case.n} {case.k} {case.batch}".encode())
    # cublasLtMatmulAlgoCheck lets through some pairs of scale modes that the manual and the heuristic refuse.
    is_sampled = case.header.algorithms != ("default",) and has_documented_scales(case)
    found = _runner(device, case).offer(start if is_sampled else None)
    found = replace(found, algorithms=[one for one in found.algorithms if one.offered or is_safe(one.name, case)])
    if case.dtype.is_integer and min(tensor.alignment for tensor in (case.a, case.b, case.c, case.d)) < _INT8_ALIGNMENT:
        # The manual promises nothing for such pointers, so an algorithm may go back on its offer.
        return replace(found, algorithms=[replace(one, offered=False) for one in found.algorithms])
    return found


def is_safe(sampled: str, case: GemmCase) -> bool:
    """With more splits than terms, Hopper's kernels are wrong and one has hung. A vector must ask for those."""
    name = LtName.parse(sampled)
    is_hazard = name.stages.endswith("AUTO") and name.split > max(case.k, 1)
    return not is_hazard or matches(sampled, [glob for glob in case.header.algorithms if "/split=" in glob])


def ranking(device: "Device", case: GemmCase) -> Iterator[Ranked]:
    if name := _runner(device, case).first_choice():
        yield Ranked(str(name), f"{name.id}/{name.tile}")


def pinned(device: "Device", case: GemmCase, algorithm: str) -> Algorithm:
    return _runner(device, case).pinned(whole_name(LtName.parse, algorithm))


def matmul_of(case: GemmCase) -> Matmul:
    """Raises Unsupported."""
    if not case.d.size or case.batch >= 2**31:
        raise Unsupported("its descriptors cannot hold this size")
    matrices, vectors = (case.a, case.b, case.c, case.d), [tensor.name for tensor in case.row_scalars]
    preference: dict[str, Setting] = {
        # Of the first element of every batch.
        f"MIN_ALIGNMENT_{matrix.name.upper()}_BYTES": math.gcd(
            matrix.alignment, matrix.batch_stride * matrix.dtype.itemsize * (case.batch > 1)
        )
        for matrix in matrices
    }
    preference["MAX_WORKSPACE_BYTES"] = np.uint64(case.workspace)
    return Matmul(
        compute_type(case),
        CUDA_TYPES[case.scale_type],
        _attributes(case),
        {matrix.name: _layout(matrix, case) for matrix in matrices},
        preference,
        alpha=Address("alpha") if "alpha" in vectors else Late.ALPHA,
        beta=Address("beta") if "beta" in vectors else Late.BETA,
        scalars=scalars_of(case),
    )


def _pointer_mode(case: GemmCase) -> LtPointerMode:
    vectors = [tensor.name for tensor in case.row_scalars]
    if not vectors:
        return LtPointerMode.DEVICE if scalars_of(case).on_device else LtPointerMode.HOST
    if len(vectors) == 2:
        return LtPointerMode.DEVICE_VECTOR
    if vectors != ["alpha"] or case.beta.placement is Placement.DEVICE:
        raise Unsupported("no pointer mode has this pair of scalars")
    return LtPointerMode["ALPHA_DEVICE_VECTOR_BETA_" + ("HOST" if case.beta.value else "ZERO")]


def _attributes(case: GemmCase) -> dict[str, Setting]:
    attributes: dict[str, Setting] = {
        "TRANSA": Operation[case.a.transpose],
        "TRANSB": Operation[case.b.transpose],
        "POINTER_MODE": _pointer_mode(case),
    }
    return attributes | epilogue_attributes(case) | float8_attributes(case)


def _layout(matrix: Matrix, case: GemmCase) -> Layout:
    """C and D cannot be transposed, so theirs becomes the other order."""
    is_factor = matrix.name in "ab"
    rows, columns = matrix.stored_shape if is_factor else matrix.shape[1:]
    row_major = matrix.row_major != (not is_factor and matrix.transpose != "N")
    attributes: dict[str, Setting] = {"ORDER": Order.ROW if row_major else Order.COL}
    if case.batch_pointers:
        attributes |= {"BATCH_COUNT": case.batch, "BATCH_MODE": BatchMode.POINTER_ARRAY}
    elif case.batch > 1:
        attributes |= {"BATCH_COUNT": case.batch, "STRIDED_BATCH_OFFSET": np.int64(matrix.batch_stride)}
    # In place, C and D must be the same array.
    argument = (
        pointers(case.c if case.in_place and matrix is case.d else matrix)
        if case.batch_pointers
        else Address(matrix.name)
    )
    return Layout(CUDA_TYPES[matrix.dtype], rows, columns, matrix.ld, attributes, argument)
