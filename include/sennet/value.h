/** @file
 * Making a stream write a word, or wait for one. */
#ifndef SENNET_VALUE_H
#define SENNET_VALUE_H

#include <sennet/core.h>

#define SN_MAX_VALUE_STEPS 255

typedef enum sn_value_action {
    SN_VALUE_WRITE = 0,
    SN_VALUE_WAIT_AT_LEAST = 1, /**< Until (signed)(word - value) >= 0, so a counter may wrap round. */
    SN_VALUE_WAIT_EQUAL = 2,
    SN_VALUE_WAIT_ANY_BIT = 3,  /**< Until the word has one of the value's bits. */
    SN_VALUE_WAIT_CLEAR_BIT = 4 /**< Until some bit is clear in both the word and the value. */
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
 * Nothing but a change to the word ends a wait. Until then, any driver call that stalls (such as cudaFree) blocks too,
 * so sennet puts its own off. It cannot do so for a wait inside a replayed graph.
 *
 * CUDA does not know that one stream depends on another through a word, and may run the two as one queue, which then
 * hangs. Between streams, use an event instead. */
SN_API sn_status sn_stream_values(sn_stream stream, const sn_value_step *steps, size_t count);

#endif
