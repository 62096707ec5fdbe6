#include "bias.h" /* The test writes this, and then changes it. */

namespace blas {
template <typename T> __global__ void saxpy(T a, const T *x, T *y) {
    y[threadIdx.x] = a * x[threadIdx.x] + BIAS;
}
template __global__ void saxpy<float>(float, const float *, float *);
template __global__ void saxpy<double>(double, const double *, double *);
} // namespace blas
