/* Every route by which a buffer can reach another process, and two ready-made peers: an importer and an exporter. */
#pragma once

#include "harness.h"

enum route { SHARED, GROWN, POOLED, LEGACY, WRAPPED_SHARED, WRAPPED_POOLED, WRAPPED_LEGACY, ROUTE_COUNT };
#define EACH_ROUTE(route) for (enum route route = SHARED; route < ROUTE_COUNT; route++)

/* Makes a buffer that is shared by this route. Releasing it also frees the pool or allocation that it came from. */
sn_buffer new_shareable(enum route route, size_t size);
sn_pool new_shareable_pool(void);
sn_parcel new_parcel(void);
/* In these parcels, a buffer's name is the seed of the pattern that it holds. */
void put(sn_parcel parcel, unsigned seed, sn_buffer buffer);
sn_buffer get(sn_parcel parcel, unsigned seed);
sn_parcel parcel_with(unsigned seed, sn_buffer buffer);
void send_and_release(sn_parcel parcel, int socket);
sn_parcel receive(int socket);

/* At import_in, an importer gets each buffer of the parcel and checks its pattern. At release_in, it checks the
 * patterns again and releases the buffers. */
struct peer start_importer(void);
/* Returns the total size of the buffers. */
size_t import_in(struct peer importer, sn_parcel parcel);
void release_in(struct peer importer);

/* At export_from, an exporter sends a parcel with 1 MiB of pattern 1, and releases its own handles. */
struct peer start_exporter(void);
sn_parcel export_from(struct peer exporter, enum route route);

/* Tells an importer or an exporter to exit, and waits for it. */
void dismiss(struct peer peer);
