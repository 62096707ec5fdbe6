/* Describing tensors, and looking at them in parcels. */
#pragma once

#include "base/json.h"
#include "routes.h"

#define DENSE(type, dimensions, ...) \
    OPTIONS(sn_tensor_info, .element = (type), .rank = (dimensions), .shape = {__VA_ARGS__})
/* The shape and the strides are in braces: STRIDED(SN_F32, 2, 0, {3, 2}, {4, 12}). */
#define STRIDED(type, dimensions, first, ...) \
    OPTIONS(sn_tensor_info, .element = (type), .rank = (dimensions), .offset = (first), __VA_ARGS__, .strided = true)

static inline sn_tensor_info info_of(sn_parcel parcel, const char *name) {
    sn_tensor_info info = {sizeof info};
    OK(sn_parcel_describe_tensor(parcel, name, &info));
    return info;
}

/* `wanted` has its strides. */
static inline void expect_info(sn_parcel parcel, const char *name, const sn_tensor_info *wanted) {
    sn_tensor_info info = info_of(parcel, name);
    if (info.element != wanted->element || info.rank != wanted->rank || info.offset != wanted->offset ||
        memcmp(info.shape, wanted->shape, sizeof info.shape) != 0 ||
        memcmp(info.strides, wanted->strides, sizeof info.strides) != 0)
        fail_test(__FILE__, __LINE__, "\"%s\" has another description", name);
}

static inline sn_buffer buffer_of(sn_parcel parcel, const char *name) {
    sn_buffer buffer;
    OK(sn_parcel_get_tensor(parcel, name, NULL, &buffer, OPTIONS(sn_tensor_info, .rank = 0)));
    return buffer;
}

static inline size_t items_in(sn_parcel parcel) {
    size_t count;
    OK(sn_parcel_count(parcel, &count));
    return count;
}

/* Gives the parcel as a receiver gets it. It must fit in a socket's buffer. */
static inline sn_parcel through_socket(sn_parcel parcel) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    OK(sn_parcel_send(parcel, ends[0], PATIENCE));
    sn_parcel received = receive(ends[1]);
    close(ends[0]);
    close(ends[1]);
    return received;
}
