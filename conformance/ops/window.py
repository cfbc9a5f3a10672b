"""One spatial axis of a convolution's window.

With input extent I, filter extent k, stride s, padding (lo, hi), dilation d and base dilation b,
tap t of output o reads position u = o*s + t*d - lo of the dilated input. The tap is live if u is
a multiple of b inside it, and then reads element u / b.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class WindowAxis:
    stride: int = 1
    low: int = 0
    high: int = 0
    dilation: int = 1
    base_dilation: int = 1
    reversed: bool = False

    def padded_extent(self, extent: int) -> int:
        return (extent - 1) * self.base_dilation + 1 + self.low + self.high

    def reach(self, taps: int) -> int:
        return (taps - 1) * self.dilation + 1

    def output_extent(self, extent: int, taps: int) -> int:
        return max(0, (self.padded_extent(extent) - self.reach(taps)) // self.stride + 1)
