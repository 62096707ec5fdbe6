/* A parcel as bytes and descriptors. docs/formats.md describes the layout. */
#pragma once

#include "share/parcel.h"

enum { HEADER_SIZE = 32, GRANT_SIZE = 120, PIECE_SIZE = 8, ITEM_SIZE = 32 };

size_t wire_size(const struct parcel *parcel);
/* `fds` gets the descriptors of the parcel's grants, which stay the parcel's. */
void wire_encode(const struct parcel *parcel, unsigned char *bytes, int *fds);

/* Checks a header against the limits, and gives the parcel's size and its number of descriptors. */
sn_status wire_measure(const unsigned char header[HEADER_SIZE], size_t *size, size_t *fd_count);
/* Takes the descriptors that it uses out of `fds`, leaving -1. */
sn_status wire_decode(const unsigned char *bytes, size_t size, int *fds, size_t fd_count, struct parcel **out);
/* The same, but if `keeper` is not null, the descriptors stay its own. The parcel and each grant keep a reference to
 * it. */
sn_status wire_decode_for(struct object *keeper, const unsigned char *bytes, size_t size, int *fds, size_t fd_count,
                          struct parcel **out);
