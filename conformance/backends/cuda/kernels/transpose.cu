// Transposes of elements of BYTES bytes. TILE is the edge of a tile, a multiple of the warp.

#include "indexing.cuh"

typedef Bits<BYTES> Element;

constexpr int WARPS = THREADS / WARP;
// An odd number of words in a row spreads a column over all the banks.
constexpr int PITCH = TILE + (BYTES < 4 ? 4 / BYTES : 1);

#define FOR_EACH_OF_MINE(i, j) \
  _Pragma("unroll") for (int i = 0; i < TILE; i += WARPS) _Pragma("unroll") for (int j = 0; j < TILE; j += WARP)

struct Tiled {
  const Element* input;
  Element* output;
  Index depth, height, width;
};

// `from` and `to` are the tile's corners. Only an edge tile checks its bounds.
template <bool IsEdge>
INLINE void move_tile(Element (*tile)[PITCH], const Tiled& p, const Element* from, Element* to, int rows, int columns) {
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  from += warp * p.width + lane;
  to += warp * p.height + lane;
  Element loaded[TILE / WARPS][TILE / WARP] = {};
  FOR_EACH_OF_MINE(i, j)
    if (!IsEdge || (warp + i < rows && lane + j < columns)) loaded[i / WARPS][j / WARP] = from[i * p.width + j];
  FOR_EACH_OF_MINE(i, j) tile[warp + i][lane + j] = loaded[i / WARPS][j / WARP];
  __syncthreads();
  FOR_EACH_OF_MINE(i, j)
    if (!IsEdge || (warp + i < columns && lane + j < rows)) to[i * p.height + j] = tile[lane + j][warp + i];
}

// output[z, x, y] = input[z, y, x], one tile for each block. Reads and writes both run along memory.
KERNEL transpose_tiled(const Tiled p) {
  __shared__ Element tile[TILE][PITCH];
  unsigned across = unsigned(tiles_in(p.width, TILE)), down = unsigned(tiles_in(p.height, TILE));
  Index x = Index(blockIdx.x % across) * TILE, y = Index(blockIdx.x / across % down) * TILE;
  Index z = blockIdx.x / across / down;
  const Element* from = p.input + (z * p.height + y) * p.width + x;
  Element* to = p.output + (z * p.width + x) * p.height + y;
  int rows = int(lesser(TILE, p.height - y)), columns = int(lesser(TILE, p.width - x));
  if (rows == TILE && columns == TILE) move_tile<false>(tile, p, from, to, rows, columns);
  else move_tile<true>(tile, p, from, to, rows, columns);
}

struct Looped {
  const Element* input;
  Element* output;
  // The output's extents, with the input's strides.
  Box source;
};

KERNEL transpose_loop(const Looped p) {
#pragma unroll 1
  for (Index i = first_item(); i < p.source.size; i += grid_threads()) p.output[i] = p.input[offset_in(p.source, i)];
}
