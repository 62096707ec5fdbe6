/** @file
 * Making a stream write a word, or wait for one. */
#ifndef SENNET_VALUE_H
#define SENNET_VALUE_H

#include <sennet/core.h>

#define SN_MAX_VALUE_STEPS 255

typedef enum sn_value_action {
    SN_VALUE_WRITE = 0,
    SN_VALUE_WAIT_AT_LEAST = 1, /**< Until the word less the value is not negative, so that it may wrap round. */
    SN_VALUE_WAIT_EQUAL = 2,
    SN_VALUE_WAIT_ANY_BIT = 3,  /**< Until the word has one of the value's bits. */
    SN_VALUE_WAIT_CLEAR_BIT = 4 /**< Until some bit is clear in both. */
} sn_value_action;

typedef struct sn_value_step {
    sn_value_action action;
    uint32_t bits;    /**< 32 or 64. The word is aligned to that. */
    sn_buffer buffer; /**< SN_MEMORY_SHARED or _LEGACY, or from sn_buffer_create_pinned() or sn_buffer_register(). */
    uint64_t offset;
    uint64_t value;
} sn_value_step;

/** Queues one step or a batch. A write comes after the effects of all earlier work on the stream.
 *
 * Only the word ends a wait. Until then every stalling call waits too, so sennet puts off its own, except during a
 * replay. CUDA does not see this order, and may queue two streams as one: between streams, use an event instead. */
SN_API sn_status sn_stream_values(sn_stream stream, const sn_value_step *steps, size_t count);

#endif
