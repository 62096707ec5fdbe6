/* For tests that run images.cu. A picture has pixels of four bytes, which hold a pattern row by row. */
#pragma once

#include "stand_ins.h"

enum { PICTURE_WIDTH = 96, PICTURE_HEIGHT = 40, PICTURE_PIXELS = PICTURE_WIDTH * PICTURE_HEIGHT };
#define PICTURE_SIZE (PICTURE_PIXELS * sizeof(uint32_t))
#define PICTURE FORMAT(.components = 4, .width = PICTURE_WIDTH, .height = PICTURE_HEIGHT)

/* Loads the kernels, or skips the test where they cannot run. The test then has half a minute to finish. */
void need_image_kernels(void);
extern sn_kernel sample_kernel, paint_kernel, scan_kernel, corner_kernel, gather_kernel, multiprocessor_kernel;

void draw_picture(uint32_t *pixels, unsigned seed);
#define EXPECT_PICTURE(pixels, seed) expect_picture(__FILE__, __LINE__, pixels, seed)
void expect_picture(const char *file, int line, const uint32_t *pixels, unsigned seed);

/* These queue a kernel that writes through a surface, or reads through a texture. */
void paint(sn_array array, unsigned seed, sn_stream on);
void scan(sn_buffer to, sn_texture from, sn_stream on);

/* These download a picture. The result is valid until the next call. */
const uint32_t *pixels_in(sn_buffer buffer);
const uint32_t *pixels_seen_in(sn_array array);
