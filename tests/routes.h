/* Every way in which a buffer can cross to another process, and two peers to be at the other end. */
#pragma once

#include "harness.h"

enum route { SHARED, GROWN, POOLED, LEGACY, WRAPPED_SHARED, WRAPPED_POOLED, WRAPPED_LEGACY, ROUTE_COUNT };
#define EACH_ROUTE(route) for (enum route route = SHARED; route < ROUTE_COUNT; route++)

/* Gives the only handle to that memory, and to whatever it came from. */
sn_buffer new_shareable(enum route route, size_t size);
sn_pool new_shareable_pool(void);
sn_parcel new_parcel(void);
/* Names the buffer for the seed of the pattern that it holds. */
void put(sn_parcel parcel, unsigned seed, sn_buffer buffer);
sn_buffer get(sn_parcel parcel, unsigned seed);
sn_parcel parcel_with(unsigned seed, sn_buffer buffer);
void send_and_release(sn_parcel parcel, int socket);
sn_parcel receive(int socket);

/* An importer gets each buffer of a parcel, checks its pattern, and holds it until told to check again and let go. */
struct peer start_importer(void);
/* Gives the sum of the sizes. */
size_t import_in(struct peer importer, sn_parcel parcel);
void release_in(struct peer importer);

/* An exporter sends a parcel with 1 MiB of pattern 1, which it has let go of. */
struct peer start_exporter(void);
sn_parcel export_from(struct peer exporter, enum route route);

/* For either. */
void dismiss(struct peer peer);
