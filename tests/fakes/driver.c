/* Stands in for libcuda.so.1. The variable FAKE_DRIVER chooses how it fails. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int cuDriverGetVersion(int *out);
int cuGetProcAddress_v2(const char *name, int (**out)(void), int version, uint64_t flags, void *why);

static int is(const char *kind) {
    const char *chosen = getenv("FAKE_DRIVER");
    return chosen && strcmp(chosen, kind) == 0;
}

static int any_call(void) {
    return is("forked") ? 3 : is("no GPU") ? 100 : is("mismatch") ? 803 : 34;
}

int cuDriverGetVersion(int *out) {
    *out = is("old") ? 11080 : 13000;
    return is("stub") ? 34 : 0;
}

int cuGetProcAddress_v2(const char *name, int (**out)(void), int version, uint64_t flags, void *why) {
    *out = any_call;
    return is("stub") ? 34 : 0;
}
