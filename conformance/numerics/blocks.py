"""Cuts long elementwise work into pieces whose temporaries stay in the cache."""

_BLOCK = 1 << 14


def blocks(size: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK)]
