/* What programs.cu and programs.c agree on. */
#pragma once

/* CUB's kernels run in BLOCKS blocks of THREADS threads. Most take ITEMS items in each thread. */
enum { BLOCKS = 3, THREADS = 128, ITEMS = 4, BINS = 64 };
/* The side of a matrix is no multiple of the tile's, so the blocks at its edges have idle threads. */
enum { SIDE = 50, TILE = 16 };
// clang-format off
#define STENCIL_WEIGHTS {{0.5, 1, -0.25}, {2, -8, 3}, {0.125, 4, -1.5}}
// clang-format on
