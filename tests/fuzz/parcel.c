/* Any bytes either decode to a parcel that encodes to the same bytes, or are refused. No descriptor is ever lost.
 *
 * The first byte says how many descriptors come along, and the second which of them are sockets. The same bytes are
 * also tried as the descriptions of a parcel's tensors. */
#include <endian.h>
#include <sys/socket.h>

#include "base/element.h"
#include "share/tensor.h"
#include "share/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static bool is_accepted(sn_status status) {
    require(status == SN_OK || status == SN_BAD_MESSAGE || status == SN_UNSUPPORTED);
    return status == SN_OK;
}

/* A description that is accepted must lie within its buffer. */
static bool describe(struct parcel *parcel, const char *name, sn_tensor_info *info) {
    struct tensor tensor = {0};
    int64_t low, high;
    if (!is_accepted(parcel_find_tensor(parcel, name, &tensor)))
        return false;
    *info = tensor.info;
    require(strided_extent(info->element, info->rank, info->shape, info->strides, &low, &high) &&
            (uint64_t)-low <= info->offset && fits(info->offset, (uint64_t)high, tensor.item->size));
    return true;
}

/* The descriptions must mean the same once something has been added to them and they have been written out. */
static void try_arrays(const unsigned char *bytes, size_t size) {
    UNREFFED struct parcel *parcel = NULL, *clone = NULL;
    UNREFFED struct grant *grant = NULL;
    require(parcel_new(&parcel) == SN_OK && grant_new(GRANT_VIRTUAL, 0, &grant) == SN_OK &&
            parcel_add_granted(parcel, (struct item){SN_ITEM_BUFFER, .size = 64, .name = "a"}, grant) == SN_OK &&
            parcel_add(parcel, (struct item){SN_ITEM_BYTES, .size = size, SN_PARCEL_ARRAYS, bytes}) == SN_OK);
    sn_tensor_info before = {0}, after = {0};
    bool was_read = describe(parcel, "a", &before);
    sn_status status = parcel_put_metadata(parcel, "new", "value");
    bool was_added = status != SN_IN_USE && is_accepted(status);
    require(parcel_clone(parcel, NULL, ITEMS_UNCHANGED, &clone) == SN_OK);
    require(describe(clone, "a", &after) == was_read && memcmp(&before, &after, sizeof before) == 0);
    const char *key, *value;
    require(!was_added || (parcel_metadata(clone, parcel->arrays.pair_count - 1, &key, &value) == SN_OK && key &&
                           strcmp(key, "new") == 0 && strcmp(value, "value") == 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int file = -1, sockets[2];
    if (file < 0)
        require((file = open("/dev/null", O_RDONLY)) >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    if (size < 2)
        return 0;
    size -= 2;
    FREED unsigned char *bytes = malloc(size), *again = malloc(size);
    require(bytes && again);
    memcpy(bytes, data + 2, size);
    try_arrays(bytes, size);
    int fds[8], given[8];
    size_t count = data[0] % 8;
    if (size >= HEADER_SIZE && data[0] >= 8) { /* Most inputs get a valid header, to reach the items. */
        memcpy(bytes, "SNPARCEL\1\0\0", 12);
        memcpy(bytes + 12, &(uint32_t){htole32((uint32_t)count)}, 4);
        memcpy(bytes + 16, &(uint64_t){htole64(size)}, 8);
    }
    for (size_t i = 0; i < count; i++)
        given[i] = fds[i] = FD_COPY(data[1] >> i & 1 ? sockets[0] : file);

    struct parcel *parcel = NULL;
    if (is_accepted(wire_decode(bytes, size, fds, count, &parcel))) {
        int written[8];
        require(wire_size(parcel) == size);
        wire_encode(parcel, again, written);
        require(memcmp(again, bytes, size) == 0 && memcmp(written, given, count * sizeof *given) == 0);
    }
    unref(parcel);
    for (size_t i = 0; i < count; i++) {
        fd_close(&fds[i]);
        require(fcntl(given[i], F_GETFD) < 0);
    }
    return 0;
}
