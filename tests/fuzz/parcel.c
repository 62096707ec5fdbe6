/* Any bytes either decode to a parcel that encodes to the same bytes, or are refused. No descriptor is ever lost.
 *
 * The first byte says how many descriptors come along, and the second which of them are sockets. */
#include <endian.h>
#include <sys/socket.h>

#include "share/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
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
    sn_status status = wire_decode(bytes, size, fds, count, &parcel);
    require(status == SN_OK || status == SN_BAD_MESSAGE || status == SN_UNSUPPORTED);
    if (status == SN_OK) {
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
