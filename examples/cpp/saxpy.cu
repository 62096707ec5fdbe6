// The kernel of kernel.cpp and of linked_kernel.cu.
template <typename T> __global__ void saxpy(size_t count, T a, const T *__restrict__ x, T *__restrict__ y) {
    size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < count)
        y[i] += a * x[i];
}

template __global__ void saxpy(size_t, float, const float *, float *);
