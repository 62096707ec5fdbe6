/* Packs an array of any layout. _copy.pxi declares the same struct. */
#include <sennet/kernel.h>

typedef struct runs {
    uint64_t counts[9]; /* innermost first, and that one in words */
    int64_t strides[9]; /* in bytes */
    uint32_t rank, word;
} runs;

template <typename Word, typename Index>
__device__ void pack(void *to, const char *from, size_t total, const runs &box) {
    for (size_t i = sn_thread_index(); i < total; i += sn_thread_count()) {
        const char *source = from;
        Index rest = (Index)i;
#pragma unroll 1
        for (unsigned axis = 0; axis + 1 < box.rank; axis++) {
            source += (int64_t)(rest % (Index)box.counts[axis]) * box.strides[axis];
            rest /= (Index)box.counts[axis];
        }
        ((Word *)to)[i] = *(const Word *)(source + (int64_t)rest * box.strides[box.rank - 1]);
    }
}

/* Dividing in 32 bits is several times faster. */
template <typename Word> __device__ void pack(void *to, const char *from, size_t total, const runs &box) {
    total >> 32 ? pack<Word, uint64_t>(to, from, total, box) : pack<Word, uint32_t>(to, from, total, box);
}

SN_KERNEL(gather, (void *, to), (const char *, from), (size_t, total), (const __grid_constant__ runs, box)) {
    box.word == 16  ? pack<uint4>(to, from, total, box)
    : box.word == 8 ? pack<uint64_t>(to, from, total, box)
    : box.word == 4 ? pack<uint32_t>(to, from, total, box)
    : box.word == 2 ? pack<uint16_t>(to, from, total, box)
                    : pack<uint8_t>(to, from, total, box);
}
