// Reductions. All reducers share one pass over the input.

#include "accumulate.cuh"

constexpr int WARPS = THREADS / WARP;
constexpr int PER_PACKET = 16 / sizeof(Input);
constexpr int PACKETS_IN_FLIGHT = RESULTS == 1 ? 4 : 1;

struct alignas(16) Packet { Input element[PER_PACKET]; };

// What one thread has combined so far.
struct Partial {
  Accumulator value[RESULTS];

  INLINE explicit Partial(const Results& results) {
    FOR_EACH_RESULT(r) value[r] = Accumulator(results.each[r].start);
  }

  INLINE void take(Input x) {
    FOR_EACH_RESULT(r) value[r] = combine(Reducers::at(r), value[r], Accumulator(value_of(x)));
  }

  INLINE void take(Bits<16> bits) {
    Packet packet;
    memcpy(&packet, &bits, sizeof packet);
#pragma unroll
    for (int i = 0; i < PER_PACKET; ++i) take(packet.element[i]);
  }

  // This thread's share of adjacent elements: single ones at both ends, and 16 bytes at a time between.
  INLINE void take_share(const Input* first, Index count, Index thread, Index threads) {
    Index head = lesser(count, (0 - reinterpret_cast<unsigned long long>(first)) % 16 / sizeof(Input));
    Index packets = (count - head) / PER_PACKET, tail = head + packets * PER_PACKET;
    if (thread < head) take(first[thread]);
    if (tail + thread < count) take(first[tail + thread]);
    const Bits<16>* body = reinterpret_cast<const Bits<16>*>(first + head);
    Index at = thread;
#pragma unroll 1
    for (; at + (PACKETS_IN_FLIGHT - 1) * threads < packets; at += PACKETS_IN_FLIGHT * threads) {
      Bits<16> loaded[PACKETS_IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < PACKETS_IN_FLIGHT; ++i) loaded[i] = body[at + i * threads];
#pragma unroll
      for (int i = 0; i < PACKETS_IN_FLIGHT; ++i) take(loaded[i]);
    }
#pragma unroll 1
    for (; at < packets; at += threads) take(body[at]);
  }

  // Every lane must call this. Lane 0 ends with the warp's result.
  INLINE void gather_warp() {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
      FOR_EACH_RESULT(r) value[r] = combine(Reducers::at(r), value[r], __shfl_down_sync(~0u, value[r], distance));
  }

  INLINE void publish(const Results& results, Index at, bool is_whole) const {
    FOR_EACH_RESULT(r) {
      if (is_whole) results.each[r].totals[at] = value[r];
      else combine_atomically(Reducers::at(r), results.each[r].totals + at, value[r]);
    }
  }
};

// The input as [depth, height, width], and how many of each one thread or warp takes.
struct Tiled {
  Results results;
  const Input* input;
  Index depth, height, width, tile_depth, tile_height, tile_width;
};

// [width] to one value: shuffles within a warp, shared memory between warps, an atomic between blocks.
KERNEL reduce_scalar(const Tiled p) {
  __shared__ Accumulator of_warp[RESULTS][WARPS];
  Partial partial(p.results);
  partial.take_share(p.input, p.width, first_item(), grid_threads());
  partial.gather_warp();
  if (threadIdx.x % WARP == 0) FOR_EACH_RESULT(r) of_warp[r][threadIdx.x / WARP] = partial.value[r];
  __syncthreads();
  if (threadIdx.x >= WARP) return;
  Partial block(p.results);
  if (threadIdx.x < WARPS) FOR_EACH_RESULT(r) block.value[r] = of_warp[r][threadIdx.x];
  block.gather_warp();
  if (threadIdx.x == 0) block.publish(p.results, 0, gridDim.x == 1);
}

// [depth, height, width] to [height]: a warp takes one tile of one result.
KERNEL reduce_row(const Tiled p) {
  Index across = tiles_in(p.width, p.tile_width), deep = tiles_in(p.depth, p.tile_depth);
  int lane = threadIdx.x % WARP;
#pragma unroll 1
  for (Index tile = first_item() / WARP; tile < deep * p.height * across; tile += grid_threads() / WARP) {
    Index x = tile % across * p.tile_width, y = tile / across % p.height, front = tile / across / p.height * p.tile_depth;
    Partial partial(p.results);
#pragma unroll 1
    for (Index z = front; z < lesser(front + p.tile_depth, p.depth); ++z)
      partial.take_share(p.input + (z * p.height + y) * p.width + x, lesser(p.tile_width, p.width - x), lane, WARP);
    partial.gather_warp();
    if (lane == 0) partial.publish(p.results, y, across * deep == 1);
  }
}

// [depth, height, width] to [depth, width]: a thread takes a stretch of one column.
KERNEL reduce_column(const Tiled p) {
  constexpr int IN_FLIGHT = 2 * PACKETS_IN_FLIGHT;
  Index down = tiles_in(p.height, p.tile_height);
#pragma unroll 1
  for (Index tile = first_item(); tile < p.depth * down * p.width; tile += grid_threads()) {
    Index x = tile % p.width, top = tile / p.width % down * p.tile_height, z = tile / p.width / down;
    const Input* next = p.input + (z * p.height + top) * p.width + x;
    int rows = int(lesser(p.tile_height, p.height - top));
    Partial partial(p.results);
#pragma unroll 1
    for (; rows >= IN_FLIGHT; rows -= IN_FLIGHT) {
      Input loaded[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i, next += p.width) loaded[i] = *next;
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) partial.take(loaded[i]);
    }
#pragma unroll 1
    for (; rows > 0; --rows, next += p.width) partial.take(*next);
    partial.publish(p.results, z * p.width + x, down == 1);
  }
}

struct Looped {
  Results results;
  const Input* input;
  Box kept, reduced;
};

// Any axes: a thread loops over all the terms of one result.
KERNEL reduce_loop(const Looped p) {
#pragma unroll 1
  for (Index i = first_item(); i < p.kept.size; i += grid_threads()) {
    const Input* first = p.input + offset_in(p.kept, i);
    Partial partial(p.results);
#pragma unroll 1
    for (Index term = 0; term < p.reduced.size; ++term) partial.take(first[offset_in(p.reduced, term)]);
    FOR_EACH_RESULT(r) store(p.results.each[r].output[i], partial.value[r]);
  }
}
