/* Making checkpoints by hand, in the test's folder, which is also its working folder. */
#pragma once

#include <endian.h>
#include <sys/stat.h>

#include "base/json.h"
#include "harness.h"

/* One tensor's part of a header. */
#define TENSOR(name, dtype, shape, begin, end) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" #begin "," #end "]}"

static inline void enter_folder(void) {
    CHECK(chdir(folder) == 0);
}

/* The byte at this offset of a file's data. No two places in a test's files hold the same run of them. */
static inline unsigned char data_byte(uint64_t offset) {
    return (unsigned char)(offset * UINT64_C(0x9e3779b97f4a7c15) >> 56 ^ offset >> 20);
}

static inline void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "w");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static inline void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

static inline void write_checkpoint(const char *path, const char *header, size_t data_size) {
    size_t length = strlen(header);
    FREED unsigned char *bytes = malloc(8 + length + data_size);
    CHECK(bytes);
    unsigned char *data = mempcpy(mempcpy(bytes, &(uint64_t){htole64(length)}, 8), header, length);
    for (size_t i = 0; i < data_size; i++)
        data[i] = data_byte(i);
    write_bytes(path, bytes, 8 + length + data_size);
}

/* Writes tensors of bytes that are named "0", "1" and so on. */
static inline void write_rows(const char *path, const size_t *sizes, size_t count) {
    TEXT(header);
    size_t end = 0;
    for (size_t i = 0; i < count; end += sizes[i++])
        text_print(&header, "%c\"%zu\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[%zu,%zu]}", i ? ',' : '{', i,
                   sizes[i], end, end + sizes[i]);
    text_add(&header, "}", 1);
    write_checkpoint(path, header.bytes, end);
}

static inline sn_parcel load(const char *path) {
    sn_parcel parcel;
    OK(sn_parcel_load(device, path, NULL, &parcel));
    return parcel;
}

static inline sn_status try_load_with(const char *path, const sn_load_options *options) {
    SN_SCOPED sn_parcel parcel = {0};
    return sn_parcel_load(device, path, options, &parcel);
}
#define try_load(path) try_load_with(path, NULL)

/* Gives a tensor's bytes, which the caller frees. */
static inline unsigned char *bytes_of(sn_parcel parcel, const char *name, size_t size) {
    SN_SCOPED sn_buffer buffer = {0};
    unsigned char *bytes = malloc(size + 1);
    OK(sn_parcel_get_buffer(parcel, name, NULL, &buffer));
    EQUAL(size_of(buffer), size);
    OK(sn_buffer_download(bytes, buffer, size, stream));
    return bytes;
}

/* The tensor must hold this part of its file's data. */
static inline void expect_data(sn_parcel parcel, const char *name, size_t offset, size_t size) {
    FREED unsigned char *bytes = bytes_of(parcel, name, size);
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != data_byte(offset + i))
            fail_test(__FILE__, __LINE__, "byte %zu of \"%s\" is wrong", i, name);
}

static inline size_t tensors_in(sn_parcel parcel) {
    size_t count;
    OK(sn_parcel_count(parcel, &count));
    return count - (count > 0); /* SN_PARCEL_ARRAYS */
}

static inline bool refuse_progress_past_0(uint64_t done, uint64_t total, void *argument) {
    return done == 0;
}
