// Writes an update into a buffer in place. Elements have BYTES bytes.

#include "indexing.cuh"

typedef Bits<BYTES> Element;

struct Update {
  const Element* update;
  Element* buffer;
  // The update's extents, with the buffer's strides.
  Box target;
  struct { Index start, extent; } axis[MAX_RANK];
};

KERNEL update_in_place(const Update p) {
  Index corner = 0;
#pragma unroll 1
  for (int a = 0; a < p.target.rank; ++a) {
    Index start = lesser(p.axis[a].start, p.axis[a].extent - p.target.extent[a]);
    corner += (start < 0 ? 0 : start) * p.target.stride[a];
  }
#pragma unroll 1
  for (Index i = first_item(); i < p.target.size; i += grid_threads())
    p.buffer[corner + offset_in(p.target, i)] = p.update[i];
}
