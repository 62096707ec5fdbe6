/** @file
 * All of sennet's host interface.
 *
 * @mainpage sennet
 * Start with core.h, which gives the rules for every call. Each other header covers one concept. */
#ifndef SENNET_SENNET_H
#define SENNET_SENNET_H

#include <sennet/array.h>
#include <sennet/attachment.h>
#include <sennet/buffer.h>
#include <sennet/channel.h>
#include <sennet/checkpoint.h>
#include <sennet/compile.h>
#include <sennet/copy.h>
#include <sennet/core.h>
#include <sennet/device.h>
#include <sennet/driver.h>
#include <sennet/element.h>
#include <sennet/event.h>
#include <sennet/external.h>
#include <sennet/gl.h>
#include <sennet/graph.h>
#include <sennet/ipc.h>
#include <sennet/launch.h>
#include <sennet/library.h>
#include <sennet/memory.h>
#include <sennet/parcel.h>
#include <sennet/partition.h>
#include <sennet/pool.h>
#include <sennet/region.h>
#include <sennet/release.h>
#include <sennet/socket.h>
#include <sennet/soft.h>
#include <sennet/store.h>
#include <sennet/stream.h>
#include <sennet/tensor.h>
#include <sennet/texture.h>
#include <sennet/trace.h>
#include <sennet/value.h>
#include <sennet/vmm.h>

#endif
