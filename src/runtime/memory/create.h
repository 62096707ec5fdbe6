/* Creating a buffer of any sn_memory kind: picks the type of storage that provides that kind. */
#pragma once

#include "runtime/memory/buffer.h"

sn_status buffer_create(sn_device device, sn_memory kind, size_t size, sn_buffer *out);
