/** @file
 * OpenGL's buffers and images, lent to CUDA. No OpenGL header or library is needed to build.
 *
 * Register an object once. Then, for each frame, map it, queue work on it, and unmap it. Every call here but the
 * release needs the object's OpenGL context to be current, and on the device's GPU. The software device has none. */
#ifndef SENNET_GL_H
#define SENNET_GL_H

#include <sennet/core.h>

typedef struct sn_gl_options {
    uint32_t struct_size;
    uint32_t read_only; /**< Nonzero promises that CUDA will not write to it, and makes sennet refuse to. */
    uint32_t levels;    /**< How many of a texture's levels have storage (1). The driver cannot tell. */
} sn_gl_options;

/** Registers a buffer object, which must keep its data store from now on. This can stall launches. */
SN_API sn_status sn_gl_register_buffer(sn_device device, unsigned name, const sn_gl_options *options, sn_gl *out);

/** The same for a GL_TEXTURE_2D, GL_TEXTURE_3D, GL_TEXTURE_RECTANGLE or GL_RENDERBUFFER, as `target` says. */
SN_API sn_status sn_gl_register_image(sn_device device, unsigned name, unsigned target, const sn_gl_options *options,
                                      sn_gl *out);

/** Waits for the object's work, then unregisters and releases it, which can stall launches. Do this before you destroy
 * the OpenGL context.
 *
 * It is SN_IN_USE while the object is mapped. After any failure, the object is as it was. */
SN_API sn_status sn_gl_unregister(sn_gl gl, int timeout_ms);

/** Needs no OpenGL context, and so leaves the rest for later. Once the object's work is done, it is unmapped and
 * unregistered by the next call that registers or unregisters on the thread that last registered or mapped it. */
SN_EXPORT sn_status sn_gl_release(sn_gl gl);

/** Take the object from OpenGL, which must leave it alone until it is unmapped. Work on what these give, on any stream,
 * comes after the OpenGL calls made so far. Release that like any other buffer or array, before or after unmapping.
 *
 * An object that is mapped already is SN_IN_USE, as is a stream that is being captured. */
SN_API sn_status sn_gl_map_buffer(sn_gl gl, sn_stream stream, sn_buffer *out);
SN_API sn_status sn_gl_map_image(sn_gl gl, sn_stream stream, sn_array *out);

/** Gives the object back. Later OpenGL calls come after all that is now queued on it, on any stream.
 *
 * From now on, using what the mapping gave, or a slice, texture, surface or graph of that, is SN_OUT_OF_RANGE. */
SN_API sn_status sn_gl_unmap(sn_gl gl, sn_stream stream);

#endif
