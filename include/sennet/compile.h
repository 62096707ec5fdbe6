/** @file
 * Compiling CUDA C++ at run time, with NVRTC.
 *
 * sennet opens NVRTC when you first compile. If the environment variable SENNET_NVRTC is set, it names the file.
 * Otherwise sennet looks on the library path and in /usr/local/cuda, first for libnvrtc.so.13 (with driver 13 or later)
 * and then for libnvrtc.so.12. Without NVRTC, compiling is SN_UNSUPPORTED. */
#ifndef SENNET_COMPILE_H
#define SENNET_COMPILE_H

#include <sennet/library.h>

typedef struct sn_header {
    const char *name; /**< As in `#include "name"`. */
    const char *text;
} sn_header;

typedef struct sn_compile_options {
    uint32_t struct_size;
    uint16_t flag_count;
    uint16_t header_count;
    const char *const *flags; /**< NVRTC's flags, such as "-DN=4". The default architecture is the device's. */
    const sn_header *headers;
    const char *name; /**< What the log calls the source ("source.cu" by default). */
} sn_compile_options;

/** Compiles source code and loads the result. A mistake in the source is SN_INVALID_ARGUMENT, and the message includes
 * the compiler's log. */
SN_API sn_status sn_library_compile(sn_device device, const char *source, const sn_compile_options *options,
                                    sn_library *out);

/** Gives the binary that sn_library_compile() made, so that you can save it and later pass it to sn_library_load(). The
 * bytes are valid while you hold the library. */
SN_API sn_status sn_library_image(sn_library library, const void **image, size_t *size);

#endif
