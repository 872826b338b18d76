// The entry points of libcuda and libcublas. They hand over to emulated_driver.py and emulated_cublas.py.

extern "C" {

void* (*find_function)(const char* name, int version);

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long, int* status) {
    *function = find_function(name, version);
    if (status) *status = !*function;
    return 0;
}

struct Handle { long stream, workspace, math_mode; };

// The numbers are those of a batched product, in its order.
int (*multiply)(char type, long stream, long workspace, long math_mode, const long* numbers);

int cublasCreate_v2(Handle** handle) { return *handle = new Handle{}, 0; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = (long)stream, handle->workspace = 0, 0; }
int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, 0; }
int cublasSetWorkspace_v2(Handle* handle, void* workspace, unsigned long) { return handle->workspace = (long)workspace, 0; }
const char* cublasGetStatusName(int) { return "CUBLAS_STATUS_INVALID_VALUE"; }

#define PRODUCTS(prefix, type)                                                                                        \
    int cublas##prefix##gemmStridedBatched(Handle* handle, int turn_a, int turn_b, int m, int n, int k, void* alpha,  \
                                           void* a, int lda, long long step_a, void* b, int ldb, long long step_b,    \
                                           void* beta, void* c, int ldc, long long step_c, int batches) {             \
        const long numbers[] = {turn_a,  turn_b, m,      n,          k,       (long)alpha, (long)a, lda,    step_a,   \
                                (long)b, ldb,    step_b, (long)beta, (long)c, ldc,         step_c,  batches};         \
        return multiply(type, handle->stream, handle->workspace, handle->math_mode, numbers);                         \
    }                                                                                                                 \
    int cublas##prefix##gemm_v2(Handle* handle, int turn_a, int turn_b, int m, int n, int k, void* alpha, void* a,    \
                                int lda, void* b, int ldb, void* beta, void* c, int ldc) {                            \
        return cublas##prefix##gemmStridedBatched(handle, turn_a, turn_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, \
                                                  c, ldc, 0, 1);                                                      \
    }

PRODUCTS(S, 'f')
PRODUCTS(D, 'd')
PRODUCTS(C, 'F')
PRODUCTS(Z, 'D')
}
