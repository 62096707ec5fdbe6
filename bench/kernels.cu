#include <sennet/kernel.h>

typedef struct __attribute__((aligned(16))) quad {
    unsigned x, y, z, w;
} quad;

SN_KERNEL(tally, (unsigned *, total), (volatile unsigned *, scratch), (unsigned, value)) {
    *scratch = value;
    *total += *scratch;
}

SN_KERNEL(fill, (quad *, frame), (size_t, count), (unsigned, value)) {
    quad four = {value, value, value, value};
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count())
        frame[i] = four;
}

SN_KERNEL(verify, (const quad *, frame), (size_t, count), (unsigned, value), (unsigned *, wrong)) {
    for (size_t i = sn_thread_index(); i < count; i += sn_thread_count()) {
        quad four = frame[i];
        if (four.x != value || four.w != value)
            sn_atomic_add(wrong, 1);
    }
}
