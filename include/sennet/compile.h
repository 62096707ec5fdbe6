/** @file
 * Compiling CUDA C++ at run time, with NVRTC.
 *
 * NVRTC is opened on first use: the file that SENNET_NVRTC names, or else libnvrtc.so.13 (from driver 13 on) or .12 on
 * the library path or in /usr/local/cuda. Without it, compiling is SN_UNSUPPORTED. */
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
    const char *const *flags; /**< NVRTC's, such as "-DN=4". The architecture is the device's unless one is given. */
    const sn_header *headers;
    const char *name; /**< Of the source, in the log ("source.cu"). */
} sn_compile_options;

/** Compiles and loads. A mistake in the source is SN_INVALID_ARGUMENT, with the compiler's log in the message. */
SN_API sn_status sn_library_compile(sn_device device, const char *source, const sn_compile_options *options,
                                    sn_library *out);

/** Points to what sn_library_compile() made, to keep for sn_library_load(). It is valid while you hold the library. */
SN_API sn_status sn_library_image(sn_library library, const void **image, size_t *size);

#endif
