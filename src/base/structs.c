#include "base/structs.h"

#include <sennet/sennet.h>

/* Callers index arrays of these structs, and have their sizes built in. They have no `struct_size` and cannot grow. */
#define KEEPS_STRIDE(type, size) _Static_assert(sizeof(type) == (size), #type " is used in arrays, so it cannot grow")
KEEPS_STRIDE(sn_arg, sizeof(void *) + 8);
KEEPS_STRIDE(sn_binding, 16);
KEEPS_STRIDE(sn_consumer_details, 32);
KEEPS_STRIDE(sn_consumer_stats, 32);
KEEPS_STRIDE(sn_header, 2 * sizeof(char *));
KEEPS_STRIDE(sn_node, 8);
KEEPS_STRIDE(sn_part, 256);
KEEPS_STRIDE(sn_value_step, 32);
_Static_assert(offsetof(sn_channel_stats, consumers) == 40 && SN_MAX_CONSUMERS == 64,
               "a new field of sn_channel_stats goes at its end, and its arrays cannot get longer");

enum { HEAD = sizeof(uint32_t), MAX_STRUCT_SIZE = 16384 };

static size_t stated_size(const void *theirs) {
    return *(const uint32_t *)theirs;
}

static sn_status check_struct(const void *theirs, size_t first_size, const char *type) {
    if (!theirs)
        return fail(SN_INVALID_ARGUMENT, "the %s is null", type);
    if (stated_size(theirs) < first_size || stated_size(theirs) > MAX_STRUCT_SIZE)
        return fail(SN_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(%s)", stated_size(theirs), type);
    return SN_OK;
}

sn_status read_struct(void *ours, size_t size, const void *theirs, size_t first_size, const char *type) {
    memset(ours, 0, size);
    if (!theirs)
        return SN_OK;
    TRY(check_struct(theirs, first_size, type));
    for (size_t i = size; i < stated_size(theirs); i++)
        if (((const char *)theirs)[i])
            return fail(SN_UNSUPPORTED, "the %s sets a field at byte %zu, which needs a newer sennet", type, i);
    memcpy(ours, theirs, smaller(size, stated_size(theirs)));
    return SN_OK;
}

sn_status clear_struct(void *theirs, size_t first_size, const char *type) {
    TRY(check_struct(theirs, first_size, type));
    memset((char *)theirs + HEAD, 0, stated_size(theirs) - HEAD);
    return SN_OK;
}

void write_struct(void *theirs, const void *ours, size_t size) {
    memcpy((char *)theirs + HEAD, (const char *)ours + HEAD, smaller(size, stated_size(theirs)) - HEAD);
}
