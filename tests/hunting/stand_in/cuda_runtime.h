// Just enough of the CUDA runtime, on host memory, to run a reproducer's own checks.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

inline bool fault(const char* name) { return !strcmp(getenv("FAULT"), name); }

enum cudaError_t { cudaSuccess, cudaErrorIllegalAddress };
enum { cudaStreamNonBlocking, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
using cudaStream_t = int;

inline const char* cudaGetErrorName(cudaError_t) { return "error"; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, int) { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaError_t(fault("status")); }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t size, int) { return memcpy(to, from, size), cudaSuccess; }
inline cudaError_t cudaMalloc(void** pointer, size_t size) {
  *pointer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return cudaError_t(*pointer == MAP_FAILED);
}
