"""Random numbers that are the same on every machine and NumPy version.

Only PCG64's raw bits and correctly rounded arithmetic are used: NumPy's distributions and the
C library's transcendental functions may both change.
"""

import hashlib
import math

import numpy as np

from conformance.numerics.blocks import blocks
from conformance.numerics.dtypes import Array

Shape = tuple[int, ...]

_ALTERNATE_FIELDS = np.uint64(0x0000FFFF0000FFFF)


class Stream:
    def __init__(self, *key: object) -> None:
        digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
        self._bits = np.random.PCG64(int.from_bytes(digest[:16], "little"))

    def words(self, shape: Shape) -> Array:
        return np.asarray(self._bits.random_raw(math.prod(shape)), np.uint64).reshape(shape)

    def integers(self, shape: Shape, low: int, high: int) -> Array:
        """From low to high inclusive, as float64."""
        return np.asarray(self._below(shape, high - low + 1).astype(np.float64) + low)

    def _below(self, shape: Shape, count: int) -> Array:
        if count > 256:
            return np.asarray(self.words(shape) % np.uint64(count)).view(np.int64)
        size = math.prod(shape)
        fields = self.words((-(-size // 4),)).astype("<u8", copy=False).view("<u2")[:size]
        return np.asarray((fields.astype(np.int32) * count) >> 16).astype(np.int16).reshape(shape)

    def signs(self, shape: Shape) -> Array:
        return np.asarray(self.integers(shape, 0, 1) * 2 - 1)

    def nonzero(self, shape: Shape, largest: int) -> Array:
        """Integers from -largest to largest, without 0."""
        drawn = self._below(shape, 2 * largest) + (1 - largest)
        return np.asarray(drawn - (drawn <= 0), np.float64)

    def uniform(self, shape: Shape) -> Array:
        """In (0, 1]."""
        return np.asarray(((self.words(shape) >> np.uint64(11)).astype(np.float64) + 1) * 2.0**-53)

    def normal(self, shape: Shape) -> Array:
        """Mean 0, variance 1, bell-shaped: the sum of four uniform 16-bit fields."""
        values = np.empty(math.prod(shape))
        for block in blocks(values.size):
            words = self.words(values[block].shape)
            pairs = (words & _ALTERNATE_FIELDS) + ((words >> np.uint64(16)) & _ALTERNATE_FIELDS)
            total = (pairs & np.uint64(0xFFFFFFFF)) + (pairs >> np.uint64(32))
            values[block] = (total.view(np.int64) - 131069.75) * (math.sqrt(3) / 65536)
        return values.reshape(shape)

    def permutation(self, count: int) -> Array:
        return np.argsort(self.words((count,)), kind="stable")
