// A thread walks one window, and combines its update atomically into the position that it selects.

#include "accumulate.cuh"

enum Select { GE, GT, LE, LT };

struct Windows {
  Results results;
  const Input* input;
  const Input* updates;
  Index select, count, taps, rank;
  struct { Index extent, windows, size, stride, low; } axis[MAX_RANK];
};

INLINE bool keeps(Index select, Accumulator held, Accumulator candidate) {
  switch (select) {
    case GE: return held >= candidate;
    case GT: return held > candidate;
    case LE: return held <= candidate;
    default: return held < candidate;
  }
}

// The input position under a tap, or -1 in the padding.
INLINE Index position_of(const Windows& p, Index window, Index tap) {
  Index position = 0, step = 1;
#pragma unroll 1
  for (int a = int(p.rank) - 1; a >= 0; --a) {
    Index along = window % p.axis[a].windows * p.axis[a].stride + tap % p.axis[a].size - p.axis[a].low;
    if (along < 0 || along >= p.axis[a].extent) return -1;
    position += along * step;
    step *= p.axis[a].extent;
    window /= p.axis[a].windows;
    tap /= p.axis[a].size;
  }
  return position;
}

KERNEL select_and_scatter(const Windows p) {
#pragma unroll 1
  for (Index window = first_item(); window < p.count; window += grid_threads()) {
    Index selected = -1;
    Accumulator held = 0;
#pragma unroll 1
    for (Index tap = 0; tap < p.taps; ++tap) {
      Index position = position_of(p, window, tap);
      if (position < 0) continue;
      Accumulator candidate = value_of(p.input[position]);
      if (selected < 0 || !keeps(p.select, held, candidate)) {
        selected = position;
        held = candidate;
      }
    }
    // A case with a window wholly in the padding is refused when it is read.
    combine_atomically(Reducers::at(0), p.results.each[0].totals + selected, Accumulator(value_of(p.updates[window])));
  }
}
