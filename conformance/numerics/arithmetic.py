"""What an algorithm declares about how it computes. Its error bound follows from this alone."""

from dataclasses import dataclass
from enum import StrEnum

from conformance.numerics.dtypes import Precision


class Transform(StrEnum):
    """Winograd variants are named by the edge of their input tile."""

    NONE = "none"
    FFT = "fft"
    WINOGRAD_4 = "winograd4"
    WINOGRAD_6 = "winograd6"
    WINOGRAD_13 = "winograd13"


@dataclass(frozen=True)
class Arithmetic:
    accumulator: Precision
    #: Factors (under a transform, the transformed ones) may first be cut to this precision.
    inputs: Precision | None = None
    #: Partial sums may be stored in this narrower precision.
    partial_sums: Precision | None = None
    #: Sums may be rounded toward zero, as tensor cores do.
    truncates: bool = False
    transform: Transform = Transform.NONE
    #: Two runs on the same data give the same bits.
    deterministic: bool = True
    #: A NaN among the terms always reaches the result.
    propagates_nan: bool = True

    @property
    def narrowest_sum(self) -> Precision:
        partial = self.partial_sums
        return partial if partial and partial.bits < self.accumulator.bits else self.accumulator

    def __str__(self) -> str:
        parts = [f"{self.accumulator.name} sums"]
        if self.truncates:
            parts.append("truncating")
        if self.inputs:
            parts.append(f"{self.inputs.name} inputs")
        if self.narrowest_sum is not self.accumulator:
            parts.append(f"{self.narrowest_sum.name} partial sums")
        if self.transform is not Transform.NONE:
            parts.append(self.transform.value)
        return ", ".join(parts)
