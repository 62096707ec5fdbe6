/* Any bytes are refused as a header and as an index, or give tensors that lie in the file and files that lie in the
 * folder. The first byte says how many bytes of data follow the header, and whether the input has its own length. */
#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

#include "checkpoint/header.h"
#include "checkpoint/index.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static bool keeps(const char *name, void *argument) {
    return *name != '-';
}

static bool is_accepted(sn_status status) {
    require(status == SN_OK || status == SN_BAD_MESSAGE || status == SN_UNSUPPORTED || status == SN_LIMIT);
    return status == SN_OK;
}

/* Makes a file of the bytes, with their length before them if `has_length`, and `zeros` zeros after. */
static struct input file_of(const uint8_t *bytes, size_t size, bool has_length, size_t zeros) {
    static int fd = -1;
    fd = fd < 0 ? memfd_create("fuzzed", 0) : fd;
    size_t head = has_length ? 8 : 0;
    struct input file = {"fuzzed", fd};
    require(ftruncate(fd, 0) == 0 && pwrite(fd, &(uint64_t){htole64(size)}, head, 0) == (ssize_t)head &&
            pwrite(fd, bytes, size, (off_t)head) == (ssize_t)size && ftruncate(fd, (off_t)(head + size + zeros)) == 0 &&
            fstat(fd, &file.status) == 0);
    return file;
}

static void try_header(struct input file) {
    __attribute__((cleanup(contents_free))) struct contents contents = {0};
    if (!is_accepted(header_read(&file, 0, (struct filter){keeps}, &contents)))
        return;
    for (uint64_t i = 0, end = 8; i < contents.count; i++) {
        const struct stored_tensor *tensor = &contents.tensors[i];
        uint64_t size = sn_element_size(tensor->element);
        for (size_t j = 0; j < tensor->rank; j++)
            size *= tensor->shape[j];
        require(size == tensor->size && tensor->offset >= end && fits(tensor->offset, size, input_size(&file)));
        end = tensor->offset + size;
    }
}

static void try_index(struct input file) {
    INDEX(index);
    if (!is_accepted(index_read(&file, (struct filter){keeps}, &index)))
        return;
    for (size_t i = 0; i < index.count; i++) {
        const struct listed_tensor *tensor = &index.tensors[i];
        struct index view = index_of_file(&index, i);
        require(index_find(&view, tensor->name) == tensor);
        require(*tensor->file != '/' && strncmp(tensor->file, "../", 3) != 0 && !strstr(tensor->file, "/../"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    try_header(file_of(data + 1, size - 1, data[0] < 240, data[0] % 16));
    try_index(file_of(data + 1, size - 1, false, 0));
    return 0;
}
