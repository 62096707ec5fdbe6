/** @file
 * Textures and surfaces. Kernels sample an array or a buffer through a texture, and read and write an array through a
 * surface.
 *
 * Pass either in SN_ARGS() where the kernel takes a cudaTextureObject_t or a cudaSurfaceObject_t. Each keeps its memory
 * alive, and sennet tracks a launch as a use of that memory. The software device has neither. */
#ifndef SENNET_TEXTURE_H
#define SENNET_TEXTURE_H

#include <sennet/array.h>

/** What a kernel gets for each element. */
typedef enum sn_reading {
    SN_READ_ELEMENT = 0,  /**< The element as it is, or a float for SN_F16. */
    SN_READ_FRACTION = 1, /**< An 8- or 16-bit integer as a float from 0 to 1, or from -1 to 1 if signed. */
    SN_READ_SRGB = 2      /**< SN_U8 as a fraction, with its colours converted from sRGB to linear light. */
} sn_reading;

typedef enum sn_filter {
    SN_FILTER_NEAREST = 0,
    SN_FILTER_LINEAR = 1 /**< Blends neighbouring texels with 8-bit weights. The kernel must read floats. */
} sn_filter;

/** What a kernel reads beyond a texture's edge. */
typedef enum sn_edge {
    SN_EDGE_CLAMP = 0,  /**< The last texel. */
    SN_EDGE_BORDER = 1, /**< The options' `border`. */
    SN_EDGE_REPEAT = 2, /**< The texture, repeated. This and SN_EDGE_MIRROR need `normalized`. */
    SN_EDGE_MIRROR = 3
} sn_edge;

typedef struct sn_texture_options {
    uint32_t struct_size;
    sn_reading reading;
    uint32_t normalized;    /**< Nonzero makes coordinates run from 0 to 1, not in texels. A mipmap needs it. */
    sn_filter filter;       /**< Between texels. */
    sn_filter level_filter; /**< Between levels. */
    sn_edge edges[3];       /**< Along x, y and z. */
    double border[4];       /**< The value beyond the edge, as a kernel reads it. Integers must be whole. */
    float level_bias;       /**< Added to the mipmap level that a gradient selects. */
    uint32_t anisotropy;    /**< The highest ratio of anisotropic filtering, from 1 (the default) to 16. */
} sn_texture_options;

/** Makes a texture of an array, with all its levels. */
SN_API sn_status sn_texture_create(sn_array array, const sn_texture_options *options, sn_texture *out);

/** Makes a texture over a buffer's bytes, with no copy. The texture has one level, and one or two dimensions.
 *
 * The first texel and the pitch must be aligned as the device requires, which sn_buffer_create_pitched() does for you.
 * A texture of one dimension is read with tex1Dfetch(), and takes no option but `reading`.
 *
 * Over a channel's frame, the texture behaves like a slice: it keeps a received frame's slot in use, and publishing a
 * loan invalidates it (SN_BAD_HANDLE). */
SN_API sn_status sn_texture_create_over(sn_buffer buffer, sn_layout layout, const sn_format *format,
                                        const sn_texture_options *options, sn_texture *out);

/** Releases a texture. Launches that are already queued still run. */
SN_EXPORT sn_status sn_texture_release(sn_texture texture);

/** Fills `format` and `options` with what the texture was made with. Set `struct_size` in both first. */
SN_API sn_status sn_texture_describe(sn_texture texture, sn_format *format, sn_texture_options *options);

/** Makes a surface of one level of an array. Returns SN_DENIED if the array is read-only. */
SN_API sn_status sn_surface_create(sn_array array, unsigned level, sn_surface *out);

/** Releases a surface. Launches that are already queued still run. */
SN_EXPORT sn_status sn_surface_release(sn_surface surface);

/** Fills `format` with the format of the surface's level. Set `format->struct_size` first. */
SN_API sn_status sn_surface_describe(sn_surface surface, sn_format *format);

/** These give the cudaTextureObject_t and the cudaSurfaceObject_t, to store in a struct or to pass to a kernel that
 * sennet does not launch. The rules of sn_buffer_address() apply. */
SN_API sn_status sn_texture_native(sn_texture texture, sn_stream used_on, uint64_t *out);
SN_API sn_status sn_surface_native(sn_surface surface, sn_stream used_on, uint64_t *out);

#endif
