"""GEMM, through cuBLAS and cuBLASLt."""

from conformance.backends.cuda import gemm_blas, gemm_lt

APIS = {"cublas": gemm_blas.offer, "cublaslt": gemm_lt.offer}
