/* A library that shares handles with Python, as a C extension would. test_extension.py builds it against the wheel. */
#include <sennet/sennet.h>

#define TRY(call)                  \
    do {                           \
        sn_status status = (call); \
        if (status != SN_OK)       \
            return status;         \
    } while (0)

static sn_status make_stream(sn_stream *stream) {
    sn_device device;
    TRY(sn_device_get(0, &device));
    return sn_stream_create(device, NULL, stream);
}

/* Leaves the fill queued, for Python to wait for. */
SN_EXPORT sn_status fill(sn_buffer buffer, uint8_t byte);
sn_status fill(sn_buffer buffer, uint8_t byte) {
    SN_SCOPED sn_stream stream = {0};
    TRY(make_stream(&stream));
    return sn_buffer_fill(buffer, byte, stream);
}

/* Gives four bytes of 9, or the null handle. */
SN_EXPORT sn_buffer make_buffer(void);
sn_buffer make_buffer(void) {
    sn_device device;
    sn_buffer buffer = {0};
    if (sn_device_get(0, &device) || sn_buffer_create(device, SN_MEMORY_SHARED, 4, &buffer) || fill(buffer, 9))
        return (sn_buffer){0};
    return buffer;
}

SN_EXPORT sn_status make_producer(const char *name, sn_producer *out);
sn_status make_producer(const char *name, sn_producer *out) {
    sn_device device;
    TRY(sn_device_get(0, &device));
    return sn_producer_create(device, name, 4, NULL, out);
}

SN_EXPORT sn_status publish(sn_producer producer, uint8_t byte);
sn_status publish(sn_producer producer, uint8_t byte) {
    SN_SCOPED sn_buffer loan = {0};
    TRY(sn_producer_loan(producer, SN_FOREVER, &loan));
    TRY(fill(loan, byte));
    return sn_producer_publish(producer, loan, NULL);
}
