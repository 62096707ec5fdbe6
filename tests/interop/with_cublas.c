/* cuBLAS, called directly, multiplies matrices in sennet's buffers on sennet's stream. */
#include <cublas_v2.h>
#include <sennet/sennet.h>

#include "foreign.h"

enum { N = 32 };

int main(void) {
    static float host[3][N * N];
    sn_device device;
    SN_SCOPED sn_stream stream = {0};
    sn_buffer buffers[3];
    void *addresses[3], *native;
    MUST(sn_device_get(0, &device) || sn_device_make_current(device) || sn_stream_create(device, NULL, &stream));
    for (int m = 0; m < 3; m++) {
        for (int i = 0; i < N * N; i++)
            host[m][i] = (float)(PATTERN(m, i) % 7);
        MUST(sn_buffer_create(device, SN_MEMORY_DEVICE, sizeof host[m], &buffers[m]));
        MUST(sn_buffer_upload(buffers[m], host[m], sizeof host[m], stream) ||
             sn_buffer_address(buffers[m], stream, &addresses[m]));
    }
    cublasHandle_t cublas = NULL;
    MUST(sn_stream_native(stream, &native) || cublasCreate(&cublas) || cublasSetStream(cublas, native));
    MUST(cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &(float){1}, addresses[0], N, addresses[1], N,
                     &(float){0}, addresses[2], N));
    MUST(sn_release(buffers[0]) || sn_release(buffers[1]));
    MUST(sn_buffer_download(host[2], buffers[2], sizeof host[2], stream) || sn_release(buffers[2]));
    for (int i = 0; i < N * N; i++) {
        float sum = 0;
        for (int k = 0; k < N; k++)
            sum += host[0][k * N + i % N] * host[1][i / N * N + k];
        MUST(host[2][i] != sum);
    }
    return cublasDestroy(cublas) != CUBLAS_STATUS_SUCCESS;
}
