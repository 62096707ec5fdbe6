/** @file
 * Using OpenGL's buffers and images from CUDA. Building needs no OpenGL header or library.
 *
 * Register an object once. Then, for each frame, map it, queue work on it, and unmap it. For every call here except
 * sn_gl_release(), the object's OpenGL context must be current on the thread, and must be on the device's GPU. The
 * software device does not support OpenGL. */
#ifndef SENNET_GL_H
#define SENNET_GL_H

#include <sennet/core.h>

typedef struct sn_gl_options {
    uint32_t struct_size;
    uint32_t read_only; /**< Nonzero promises that CUDA will not write to the object. sennet refuses writes. */
    uint32_t levels;    /**< How many of a texture's levels have storage (1 by default). The driver cannot tell. */
} sn_gl_options;

/** Registers a buffer object. OpenGL must not replace its data store from now on. This call can stall launches. */
SN_API sn_status sn_gl_register_buffer(sn_device device, unsigned name, const sn_gl_options *options, sn_gl *out);

/** Registers an image in the same way. `target` is GL_TEXTURE_2D, GL_TEXTURE_3D, GL_TEXTURE_RECTANGLE or
 * GL_RENDERBUFFER. */
SN_API sn_status sn_gl_register_image(sn_device device, unsigned name, unsigned target, const sn_gl_options *options,
                                      sn_gl *out);

/** Waits up to `timeout_ms` for the work on the object, then unregisters it and releases the handle. Unregistering can
 * stall launches. Call this before you destroy the OpenGL context.
 *
 * Returns SN_IN_USE if the object is mapped, or if another thread maps it during the wait. After any failure, the
 * object is still registered and the handle is still valid. */
SN_API sn_status sn_gl_unregister(sn_gl gl, int timeout_ms);

/** Releases the handle, on any thread and with no OpenGL context. The object stays registered for now.
 *
 * Unmapping and unregistering need the context, so they are left to the thread that last registered or mapped the
 * object. That thread does both the next time it registers or unregisters anything, once the work on the object has
 * finished. */
SN_EXPORT sn_status sn_gl_release(sn_gl gl);

/** These map the object, and give a buffer or an array for its memory. OpenGL must not use the object until you unmap
 * it.
 *
 * Work on the result, on any stream, runs after the OpenGL calls made so far. Release the result like any other buffer
 * or array, before or after unmapping. Returns SN_IN_USE if the object is mapped already, or if the stream is being
 * captured. */
SN_API sn_status sn_gl_map_buffer(sn_gl gl, sn_stream stream, sn_buffer *out);
SN_API sn_status sn_gl_map_image(sn_gl gl, sn_stream stream, sn_array *out);

/** Gives the object back to OpenGL. Later OpenGL calls run after all the work that is now queued on the object, on any
 * stream.
 *
 * From now on, using the buffer or array that mapping gave is SN_OUT_OF_RANGE. So is using a slice, texture, surface or
 * graph that was made from it. */
SN_API sn_status sn_gl_unmap(sn_gl gl, sn_stream stream);

#endif
