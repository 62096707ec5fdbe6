/** @file
 * Arrays: images of one, two or three dimensions, in a layout that only the device knows.
 *
 * Kernels reach one through a texture or a surface (texture.h). Like a buffer, it knows which streams have used it, so
 * release it whenever you like. The software device has none. */
#ifndef SENNET_ARRAY_H
#define SENNET_ARRAY_H

#include <sennet/copy.h>
#include <sennet/element.h>

/** What an image's texels are, and how many it has. */
typedef struct sn_format {
    uint32_t struct_size;
    sn_element element;  /**< An integer of 8, 16 or 32 bits, SN_F16 or SN_F32. */
    uint32_t components; /**< Elements in a texel: 1 (the default), 2 or 4. */
    uint32_t width;      /**< In texels. It must be set. */
    uint32_t height;     /**< 0 for one dimension. */
    uint32_t depth;      /**< 0 for one or two. */
    uint32_t levels; /**< Of the mipmap (1). Each halves the sides of the one before, rounding down, but not to 0. */
} sn_format;

/** A box of texels in one level. Give each side that the array has, or none, which reaches to the level's edges. So
 * all zeros is the whole first level. */
typedef struct sn_region {
    uint32_t level;
    uint32_t x, y, z;
    uint32_t width, height, depth;
} sn_region;

typedef struct sn_array_options {
    uint32_t struct_size;
    uint32_t gather; /**< Nonzero allows tex2Dgather(). It needs two dimensions. */
} sn_array_options;

/** Allocates an array of unspecified content. It is usable at once, on any stream of its device. */
SN_API sn_status sn_array_create(sn_device device, const sn_format *format, const sn_array_options *options,
                                 sn_array *out);

/** Its textures and surfaces live on. Freeing it stalls launches. */
SN_EXPORT sn_status sn_array_release(sn_array array);

/** Fills `format`, whose `struct_size` you have set. */
SN_API sn_status sn_array_describe(sn_array array, sn_format *format);

/** Gives one level's cudaArray_t, which is a CUarray too. The rules are those of sn_buffer_address(). */
SN_API sn_status sn_array_native(sn_array array, unsigned level, sn_stream used_on, void **out);

/** Queues copying all of `from_region` to the start of `to_region`. They must have texels of one size, and not overlap.
 */
SN_API sn_status sn_array_copy(sn_array to, sn_region to_region, sn_array from, sn_region from_region,
                               sn_stream stream);

/** Queue copying between a region and a box of the same texels in a buffer. */
SN_API sn_status sn_array_copy_from_buffer(sn_array to, sn_region to_region, sn_buffer from, sn_layout from_layout,
                                           sn_stream stream);
SN_API sn_status sn_array_copy_to_buffer(sn_buffer to, sn_layout to_layout, sn_array from, sn_region from_region,
                                         sn_stream stream);

/** As sn_buffer_upload_box() and sn_buffer_download_box(), so each waits for the stream. */
SN_API sn_status sn_array_upload(sn_array to, sn_region to_region, const void *from, size_t host_size,
                                 sn_layout from_layout, sn_stream stream);
SN_API sn_status sn_array_download(void *to, size_t host_size, sn_layout to_layout, sn_array from,
                                   sn_region from_region, sn_stream stream);

#endif
