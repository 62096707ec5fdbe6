/** @file
 * Textures, through which kernels sample memory, and surfaces, through which they read and write an array.
 *
 * Pass either in SN_ARGS(), for a cudaTextureObject_t or a cudaSurfaceObject_t. It keeps its memory alive, and a launch
 * counts as a use of that memory. The software device has neither. */
#ifndef SENNET_TEXTURE_H
#define SENNET_TEXTURE_H

#include <sennet/array.h>

/** What a kernel gets for each element. */
typedef enum sn_reading {
    SN_READ_ELEMENT = 0,  /**< The element as it is, or a float for SN_F16. */
    SN_READ_FRACTION = 1, /**< An integer of 8 or 16 bits, as a float from 0 to 1, or from -1 if it is signed. */
    SN_READ_SRGB = 2      /**< The same for SN_U8, with its colours taken from sRGB to linear light. */
} sn_reading;

typedef enum sn_filter {
    SN_FILTER_NEAREST = 0,
    SN_FILTER_LINEAR = 1 /**< Blends neighbours, with weights of 8 bits. What is read must be a float. */
} sn_filter;

/** What lies beyond a texture's edge. */
typedef enum sn_edge {
    SN_EDGE_CLAMP = 0,  /**< The last texel. */
    SN_EDGE_BORDER = 1, /**< The options' `border`. */
    SN_EDGE_REPEAT = 2, /**< The texture again. This and the next need `normalized`. */
    SN_EDGE_MIRROR = 3
} sn_edge;

typedef struct sn_texture_options {
    uint32_t struct_size;
    sn_reading reading;
    uint32_t normalized;    /**< Nonzero makes coordinates run from 0 to 1, not in texels. A mipmap needs it. */
    sn_filter filter;       /**< Between texels. */
    sn_filter level_filter; /**< Between levels. */
    sn_edge edges[3];       /**< Along x, y and z. */
    double border[4];       /**< As a kernel is to read it: whole numbers for integers, and otherwise floats. */
    float level_bias;       /**< Added to the level that a gradient gives. */
    uint32_t anisotropy;    /**< The most that filtering follows, from 1 (the default) to 16. */
} sn_texture_options;

/** Makes a texture of an array, with all its levels. */
SN_API sn_status sn_texture_create(sn_array array, const sn_texture_options *options, sn_texture *out);

/** Makes a texture of a buffer's bytes, with no copy. It has one level, and one dimension or two.
 *
 * The first texel and the pitch must be aligned for the device, as sn_buffer_create_pitched() makes them. One dimension
 * is for tex1Dfetch(), and takes no option but `reading`. The texture is like a slice: it keeps a frame's slot, and
 * once a loan is published, using it is SN_BAD_HANDLE. */
SN_API sn_status sn_texture_create_over(sn_buffer buffer, sn_layout layout, const sn_format *format,
                                        const sn_texture_options *options, sn_texture *out);

/** Queued launches still run. */
SN_EXPORT sn_status sn_texture_release(sn_texture texture);

/** Fills `format` and `options`, whose `struct_size` you have set. */
SN_API sn_status sn_texture_describe(sn_texture texture, sn_format *format, sn_texture_options *options);

/** Makes a surface of one level. A read-only array is SN_DENIED. */
SN_API sn_status sn_surface_create(sn_array array, unsigned level, sn_surface *out);

/** Queued launches still run. */
SN_EXPORT sn_status sn_surface_release(sn_surface surface);

/** Fills `format`, whose `struct_size` you have set, with that of the surface's level. */
SN_API sn_status sn_surface_describe(sn_surface surface, sn_format *format);

/** Give the cudaTextureObject_t and the cudaSurfaceObject_t, for a struct or for kernels that sennet does not launch.
 * The rules are those of sn_buffer_address(). */
SN_API sn_status sn_texture_native(sn_texture texture, sn_stream used_on, uint64_t *out);
SN_API sn_status sn_surface_native(sn_surface surface, sn_stream used_on, uint64_t *out);

#endif
