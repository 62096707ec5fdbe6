/* Large copies of pageable memory. The driver stages those on one thread, at a fraction of the link's speed. */
#pragma once

#include "driver/driver.h"
#include "runtime/copy/chooser.h"

enum { STAGING_SIZE = 32 << 20 };

/* The pinned staging buffer. It is null until it is first taken, and is never freed. */
extern char *staging_buffer;

enum staging { STAGING_TAKEN, STAGING_BUSY, STAGING_UNAVAILABLE };

enum staging staging_take(void);
void staging_give_back(const enum staging *staging);
/* Tries to take the staging buffer and the worker pool, to the end of the scope, and declares the outcome. It never
 * waits for another thread. Use it in a device's context. */
#define TAKE_STAGING(name) __attribute__((cleanup(staging_give_back))) enum staging name = staging_take()

/* Both return when the bytes have arrived. Call them in the device's context. */
sn_status copy_plainly(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload);
/* For pageable memory: stages the copy if that is the quicker way. */
sn_status copy_pageable(CUstream stream, CUdeviceptr on_device, char *on_host, size_t size, bool upload);
