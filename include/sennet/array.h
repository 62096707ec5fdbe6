/** @file
 * Arrays: images of one, two or three dimensions, stored in a layout that only the device knows.
 *
 * Kernels reach an array through a texture or a surface (texture.h). As with a buffer, sennet tracks the streams that
 * have used an array, so you can release it at any time. The software device has no arrays. */
#ifndef SENNET_ARRAY_H
#define SENNET_ARRAY_H

#include <sennet/copy.h>
#include <sennet/element.h>

/** The type of an image's texels, and its size. */
typedef struct sn_format {
    uint32_t struct_size;
    sn_element element;  /**< An integer of 8, 16 or 32 bits, SN_F16 or SN_F32. */
    uint32_t components; /**< Elements in a texel: 1 (the default), 2 or 4. */
    uint32_t width;      /**< In texels. It must be set. */
    uint32_t height;     /**< In texels, or 0 for an image of one dimension. */
    uint32_t depth;      /**< In texels, or 0 for an image of one or two dimensions. */
    uint32_t levels;     /**< Of the mipmap (1 by default). Each level halves the sides, rounding down to at least 1. */
} sn_format;

/** A box of texels in one level of an array.
 *
 * Give a size for each dimension that the array has, or leave all three sizes 0 to reach from (x, y, z) to the edges of
 * the level. So a region of all zeros is the whole first level. */
typedef struct sn_region {
    uint32_t level;
    uint32_t x, y, z;
    uint32_t width, height, depth;
} sn_region;

typedef struct sn_array_options {
    uint32_t struct_size;
    uint32_t gather; /**< Nonzero allows tex2Dgather(). The array must have two dimensions. */
} sn_array_options;

/** Allocates an array of unspecified content. It is usable at once, on any stream of its device. */
SN_API sn_status sn_array_create(sn_device device, const sn_format *format, const sn_array_options *options,
                                 sn_array *out);

/** Releases an array. Its textures and surfaces stay usable. Freeing its memory later stalls launches. */
SN_EXPORT sn_status sn_array_release(sn_array array);

/** Fills `format` with the array's format. Set `format->struct_size` first. */
SN_API sn_status sn_array_describe(sn_array array, sn_format *format);

/** Gives the cudaArray_t of one level, which is also a CUarray. The rules of sn_buffer_address() apply. */
SN_API sn_status sn_array_native(sn_array array, unsigned level, sn_stream used_on, void **out);

/** Queues a copy of all of `from_region` to the start of `to_region`. The arrays must have texels of the same size, and
 * the regions must not overlap. */
SN_API sn_status sn_array_copy(sn_array to, sn_region to_region, sn_array from, sn_region from_region,
                               sn_stream stream);

/** These queue a copy between a region of an array and a buffer. The layout says where the texels lie in the buffer. */
SN_API sn_status sn_array_copy_from_buffer(sn_array to, sn_region to_region, sn_buffer from, sn_layout from_layout,
                                           sn_stream stream);
SN_API sn_status sn_array_copy_to_buffer(sn_buffer to, sn_layout to_layout, sn_array from, sn_region from_region,
                                         sn_stream stream);

/** These copy between a region of an array and host memory. Like sn_buffer_upload_box() and sn_buffer_download_box(),
 * each waits for the stream. */
SN_API sn_status sn_array_upload(sn_array to, sn_region to_region, const void *from, size_t host_size,
                                 sn_layout from_layout, sn_stream stream);
SN_API sn_status sn_array_download(void *to, size_t host_size, sn_layout to_layout, sn_array from,
                                   sn_region from_region, sn_stream stream);

#endif
