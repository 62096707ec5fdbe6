/** @file
 * Fills of wider values, and copies and fills of rectangles and boxes. Every extent is checked. */
#ifndef SENNET_COPY_H
#define SENNET_COPY_H

#include <sennet/buffer.h>

/** The size of a box. A height or depth of 0 counts as 1, so a rectangle leaves the depth out. */
typedef struct sn_extent {
    uint64_t width; /**< In bytes. */
    uint64_t height;
    uint64_t depth;
} sn_extent;

/** Where a box lies in memory. All zeros means packed tightly from the start. */
typedef struct sn_layout {
    uint64_t offset; /**< Of its first byte. */
    uint64_t pitch;  /**< Bytes from one row to the next. */
    uint64_t rows;   /**< Rows from one layer to the next. */
} sn_layout;

/** Allocates a box whose rows are aligned for the device, and gives its layout. */
SN_API sn_status sn_buffer_create_pitched(sn_device device, sn_memory kind, sn_extent extent, sn_layout *layout,
                                          sn_buffer *out);

/** Queues setting every 16- or 32-bit value. The buffer's address and size must be multiples of the value's size. */
SN_API sn_status sn_buffer_fill16(sn_buffer buffer, uint16_t value, sn_stream stream);
SN_API sn_status sn_buffer_fill32(sn_buffer buffer, uint32_t value, sn_stream stream);

/** Queues setting a box to a value of 1, 2 or 4 bytes. */
SN_API sn_status sn_buffer_fill_box(sn_buffer buffer, sn_layout layout, sn_extent extent, uint32_t value,
                                    unsigned value_size, sn_stream stream);

/** Queues copying a box. The two may interleave, but if they share a byte the result is undefined. */
SN_API sn_status sn_buffer_copy_box(sn_buffer to, sn_layout to_layout, sn_buffer from, sn_layout from_layout,
                                    sn_extent extent, sn_stream stream);

/** As sn_buffer_upload() and sn_buffer_download(), for a box. `host_size` is how many bytes the host memory has. These
 * copies never go through the staging buffer. */
SN_API sn_status sn_buffer_upload_box(sn_buffer to, sn_layout to_layout, const void *from, size_t host_size,
                                      sn_layout from_layout, sn_extent extent, sn_stream stream);
SN_API sn_status sn_buffer_download_box(void *to, size_t host_size, sn_layout to_layout, sn_buffer from,
                                        sn_layout from_layout, sn_extent extent, sn_stream stream);

#endif
