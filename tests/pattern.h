/* Shared by the tests' kernels and their host code. */
#pragma once

/* Every word depends on both the seed and the word's index. */
#define PATTERN(seed, index) ((uint32_t)(seed)*2654435761u + (uint32_t)(index)*40503u + 1)

struct big_argument {
    double values[100];
};
