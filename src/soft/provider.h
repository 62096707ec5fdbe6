/* The software device, as the loader sees it. */
#pragma once

#include "driver/driver.h"

extern const struct provider soft_provider;
