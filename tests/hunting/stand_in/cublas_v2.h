// A float32, untransposed cublasGemmEx on the host, with the fault that $FAULT names.
enum cublasStatus_t { ok };
enum { CUBLAS_DEFAULT_MATH, CUBLAS_POINTER_MODE_HOST, CUBLAS_OP_N, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT };
using cublasHandle_t = int;

inline char* workspace_end;

inline const char* cublasGetStatusName(cublasStatus_t) { return "error"; }
inline cublasStatus_t cublasCreate(int*) { return ok; }
inline cublasStatus_t cublasGetVersion(int, int* version) { return *version = 0, ok; }
inline cublasStatus_t cublasSetStream(int, int) { return ok; }
inline cublasStatus_t cublasSetMathMode(int, int) { return ok; }
inline cublasStatus_t cublasSetPointerMode(int, int) { return ok; }
inline cublasStatus_t cublasSetWorkspace(int, void* start, size_t size) { return workspace_end = (char*)start + size, ok; }

inline cublasStatus_t cublasGemmEx(int, int, int, long m, long n, long k, float* alpha, float* a, int, long lda, float* b,
                                   int, long ldb, float* beta, float* c, int, long ldc, int, int) {
  for (long i = 0; i < m; ++i)
    for (long j = 0; j < n; ++j) {
      float sum = 0;
      for (long l = 0; l < k; ++l) sum += a[i + l * lda] * b[l + j * ldb];
      c[i + j * ldc] = *alpha * sum + *beta * c[i + j * ldc];
    }
  workspace_end[fault("workspace") ? 0 : -1] = 0;
  if (fault("value")) c[1] += 1e-4f;
  if (fault("guard")) c[-1] = 0;
  if (fault("input")) ++*(char*)&a[lda];
  return ok;
}
