/* An accessor is a texture or a surface. To a launch it is two spans: its own, whose address is the driver's name for
 * it, and that of its memory. */
#pragma once

#include "runtime/buffer.h"

/* Opens both, and checks them for the device. They begin zeroed, and are the caller's to close even if this fails. */
sn_status accessor_open(uint64_t id, enum kind kind, struct device *device, struct span *own, struct span *memory);
