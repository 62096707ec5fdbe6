/** @file
 * sennet for C++17. It is header-only, and each member is the C call of the same name, whose comment has the rules.
 *
 * Start with core.hpp. Every owner converts to its C handle, so a C call that has no member takes the owner as it is.
 * For Thrust, include <sennet/thrust.hpp> too. */
#ifndef SENNET_SENNET_HPP
#define SENNET_SENNET_HPP

#include <sennet/allocator.hpp>
#include <sennet/buffer.hpp>
#include <sennet/channel.hpp>
#include <sennet/core.hpp>
#include <sennet/graph.hpp>
#include <sennet/launch.hpp>
#include <sennet/parcel.hpp>
#include <sennet/store.hpp>
#include <sennet/stream.hpp>

#endif
