/* Parcels as bytes on a socket. */
#include "ipc/message.h"
#include "routes.h"

/* Version 1, which every later release must read: 4 KiB of a read-only buffer "frame", and the bytes "hi" as "note". */
// clang-format off
static const unsigned char golden[] = {
    'S', 'N', 'P', 'A', 'R', 'C', 'E', 'L', 1, 0, 0, 0, 1, 0, 0, 0, 235, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0,
    /* 32: a grant of virtual memory, with no lease, in one piece */
    1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0,
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
    '0', '-', 's', 'e', 'n', 'n', 'e', 't', '-', 's', 'o', 'f', 't', 0, 0, 0,
    0, 0, 32, 0, 0, 0, 0, 0,
    [152] = 0, 0, 32, 0, 0, 0, 0, 0,
    /* 160 */
    1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 16, 0, 0, 0, 0, 0, 0,
    'f', 'r', 'a', 'm', 'e',
    /* 197 */
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0,
    'n', 'o', 't', 'e', 'h', 'i'};
// clang-format on

struct pair {
    int in, out;
};

static void close_pair(struct pair *pair) {
    close(pair->in);
    close(pair->out);
}

#define PAIR(name, type)                                   \
    __attribute__((cleanup(close_pair))) struct pair name; \
    CHECK(socketpair(AF_UNIX, type, 0, (int *)&(name)) == 0)

static const int socket_types[] = {SOCK_STREAM, SOCK_SEQPACKET};

SOFT_TEST(golden_parcel_is_read_and_written_back_alike) {
    use_device();
    SN_SCOPED sn_buffer whole = new_buffer(SN_MEMORY_SHARED, 2 * MiB), part = slice_of(whole, 256, 4 * KiB),
                        frame = {0};
    SN_SCOPED sn_physical physical = {0};
    int fd;
    write_pattern(part, 1, stream);
    OK(sn_physical_retain_at(device, address_of(whole), &physical));
    OK(sn_physical_export(physical, &fd));
    PAIR(pair, SOCK_SEQPACKET);
    send_bytes(pair.in, golden, sizeof golden, fd);
    close(fd);
    SN_SCOPED sn_parcel parcel = receive(pair.out);
    const void *note;
    size_t size;
    OK(sn_parcel_get_bytes(parcel, "note", &note, &size));
    OK(sn_parcel_get_buffer(parcel, "frame", NULL, &frame));
    CHECK(size == 2 && memcmp(note, "hi", 2) == 0 && describe(frame).read_only && has_pattern(frame, 1));
    unsigned char written[sizeof golden];
    OK(sn_parcel_send(parcel, pair.in, 0));
    CHECK(close(receive_bytes(pair.out, written, sizeof written)) == 0 && memcmp(written, golden, sizeof golden) == 0);
}

static void expect_refusal(const void *bytes, size_t size, const int *fds, size_t fd_count, sn_status status,
                           const char *text) {
    for (size_t i = 0; i < COUNT_OF(socket_types); i++) {
        size_t descriptors = count_descriptors();
        {
            PAIR(pair, socket_types[i]);
            EQUAL(message_send(pair.in, bytes, size, fds, fd_count), size);
            if (size < sizeof golden)
                shutdown(pair.in, SHUT_WR);
            FAILS(status, text, sn_parcel_receive(pair.out, SN_FOREVER, &(sn_parcel){0}));
        }
        EQUAL(count_descriptors(), descriptors);
    }
}

COLD_TEST(malformed_parcels_are_refused_and_leak_nothing) {
    static const struct change {
        size_t at, width;
        uint64_t value;
        const char *text;
    } changes[] = {{0, 1, 'X', "not a parcel"},
                   {8, 4, 0, "version is 0"},
                   {12, 4, 4097, "limit is 4096"},
                   {12, 4, 2, "claims 2"},
                   {16, 8, UINT64_MAX, "limit is 67108864"},
                   {16, 8, 31, "claims 31"},
                   {16, 8, 234, ""},
                   {24, 4, 2, "2 grants"},
                   {28, 4, 65537, "limit is 65536"},
                   {28, 4, 3, "ends inside an item"},
                   {28, 4, 1, "left over"},
                   {32, 4, 6, "kind 6"},
                   {36, 4, 1, "wrong kind"},
                   {40, 4, UINT32_MAX, "pieces"},
                   {44, 4, 1, "not a pool"},
                   {152, 8, UINT64_MAX, "larger"},
                   {152, 8, 1, "smaller"},
                   {160, 4, SN_ITEM_EVENT, "no grant of its kind"},
                   {168, 4, 1, "no grant of its kind"},
                   {172, 4, 256, "256 bytes"},
                   {176, 8, UINT64_MAX - 100, "reaches outside"},
                   {184, 8, UINT64_MAX, "reaches outside"},
                   {193, 1, 0, "a zero"},
                   {221, 8, 3, "not the bytes"}};
    int null = open("/dev/null", O_RDONLY), pipe_ends[2];
    CHECK(null >= 0 && pipe(pipe_ends) == 0);
    unsigned char bytes[sizeof golden];
    for (const struct change *change = changes; change < changes + COUNT_OF(changes); change++) {
        memcpy(bytes, golden, sizeof bytes);
        for (size_t i = 0; i < change->width; i++)
            bytes[change->at + i] = (unsigned char)(change->value >> 8 * i);
        expect_refusal(bytes, sizeof bytes, &null, 1, SN_BAD_MESSAGE, change->text);
    }
    memcpy(bytes, golden, sizeof bytes);
    bytes[8] = 2;
    expect_refusal(bytes, sizeof bytes, &null, 1, SN_UNSUPPORTED, "format version 2");
    for (size_t size = 1; size < sizeof golden; size++)
        expect_refusal(golden, size, &null, 1, SN_BAD_MESSAGE, "cut short");
    expect_refusal(golden, sizeof golden, NULL, 0, SN_BAD_MESSAGE, "0 descriptors");
    expect_refusal(golden, sizeof golden, (int[]){null, null}, 2, SN_BAD_MESSAGE, "descriptors");
    expect_refusal(golden, sizeof golden, pipe_ends, 1, SN_BAD_MESSAGE, "wrong kind");
}

COLD_TEST(overlong_packet_is_refused_only_once) {
    static const char packet[33 * KiB];
    PAIR(pair, SOCK_SEQPACKET);
    send_bytes(pair.in, packet, sizeof packet, -1);
    FAILS(SN_BAD_MESSAGE, "longer", sn_parcel_receive(pair.out, 0, &(sn_parcel){0}));
    FAILS(SN_CLOSED, "closed", sn_parcel_receive(pair.out, 0, &(sn_parcel){0}));
}

TEST(descriptor_that_is_not_memory_is_refused_on_import) {
    sn_device_info gpu = {.struct_size = sizeof gpu};
    OK(sn_device_describe(device, &gpu));
    unsigned char bytes[sizeof golden];
    memcpy(bytes, golden, sizeof bytes);
    memcpy(bytes + 64, &gpu.uuid, sizeof gpu.uuid);
    PAIR(pair, SOCK_STREAM);
    int null = open("/dev/null", O_RDWR);
    send_bytes(pair.in, bytes, sizeof bytes, null);
    close(null);
    SN_SCOPED sn_parcel parcel = receive(pair.out);
    FAILS(SN_BAD_MESSAGE, "does not describe", sn_parcel_get_buffer(parcel, "frame", NULL, &(sn_buffer){0}));
}

COLD_TEST(parcel_keeps_to_its_limits) {
    SN_SCOPED sn_parcel parcel = new_parcel();
    char name[SN_PARCEL_MAX_NAME + 2] = "";
    FAILS(SN_INVALID_ARGUMENT, "empty", sn_parcel_put_bytes(parcel, name, NULL, 0));
    memset(name, 'n', SN_PARCEL_MAX_NAME + 1);
    FAILS(SN_LIMIT, "255", sn_parcel_put_bytes(parcel, name, NULL, 0));
    OK(sn_parcel_put_bytes(parcel, name + 1, NULL, 0));
    FAILS(SN_LIMIT, "67108864", sn_parcel_put_bytes(parcel, "big", name, SN_PARCEL_MAX_SIZE));
    FAILS(SN_LIMIT, "67108864", sn_parcel_put_bytes(parcel, "big", name, SIZE_MAX));
    for (int i = 1; i <= SN_PARCEL_MAX_ITEMS; i++) {
        snprintf(name, sizeof name, "%d", i);
        EQUAL(sn_parcel_put_bytes(parcel, name, NULL, 0), i < SN_PARCEL_MAX_ITEMS ? SN_OK : SN_LIMIT);
    }
    FAILS(SN_INVALID_ARGUMENT, "not a Unix socket", sn_parcel_send(parcel, -1, 0));
    PAIR(datagrams, SOCK_DGRAM);
    FAILS(SN_INVALID_ARGUMENT, "not a Unix socket", sn_parcel_receive(datagrams.out, 0, &(sn_parcel){0}));
}

static sn_parcel large_parcel(size_t size) {
    FREED uint32_t *words = malloc(size);
    CHECK(words);
    for (size_t i = 0; i < size / 4; i++)
        words[i] = PATTERN(1, i);
    sn_parcel parcel = new_parcel();
    OK(sn_parcel_put_bytes(parcel, "large", words, size));
    return parcel;
}

struct delivery {
    sn_parcel parcel;
    int socket;
};

static void *send_twice(void *argument) {
    struct delivery *delivery = argument;
    for (int i = 0; i < 2; i++)
        OK(sn_parcel_send(delivery->parcel, delivery->socket, PATIENCE));
    return NULL;
}

TEST(largest_parcels_cross_both_kinds_of_socket) {
    size_t size = SN_PARCEL_MAX_SIZE - 128 * KiB;
    SN_SCOPED sn_parcel parcel = large_parcel(size);
    for (unsigned i = 0; i < 600; i++) {
        SN_SCOPED sn_buffer buffer = new_buffer(i % 2 ? SN_MEMORY_SHARED : SN_MEMORY_LEGACY, 4);
        OK(sn_buffer_upload(buffer, &i, sizeof i, stream));
        put(parcel, i, buffer);
    }
    for (size_t type = 0; type < COUNT_OF(socket_types); type++) {
        PAIR(pair, socket_types[type]);
        enum { PASS_PIDFD = 76 }; /* Its owner's options must not matter. */
        setsockopt(pair.out, SOL_SOCKET, PASS_PIDFD, &(int){1}, sizeof(int));
        CHECK(setsockopt(pair.in, SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int)) == 0);
        pthread_t sender = start_thread(send_twice, &(struct delivery){parcel, pair.in});
        for (int copy = 0; copy < 2; copy++) {
            SN_SCOPED sn_parcel received = receive(pair.out);
            const uint32_t *words;
            size_t got;
            OK(sn_parcel_get_bytes(received, "large", (const void **)&words, &got));
            EQUAL(got, size);
            for (size_t i = 0; i < size / 4; i += 1021)
                CHECK(words[i] == PATTERN(1, i));
            for (unsigned i = 0; i < 600; i += 37) {
                SN_SCOPED sn_buffer buffer = get(received, i);
                EQUAL(read_counter(buffer, stream), i);
            }
        }
        join_thread(sender);
    }
}

COLD_TEST(timeout_is_harmless_between_parcels_and_final_within_one) {
    SN_SCOPED sn_parcel small = new_parcel(), large = large_parcel(8 * MiB);
    for (size_t type = 0; type < COUNT_OF(socket_types); type++) {
        PAIR(pair, socket_types[type]);
        sn_parcel out;
        FAILS(SN_TIMEOUT, "no parcel", sn_parcel_receive(pair.out, 1, &out));
        int sent = 0;
        while (sn_parcel_send(small, pair.in, 0) == SN_OK)
            sent++;
        FAILS(SN_TIMEOUT, "not reading", sn_parcel_send(large, pair.in, 1));
        while (sent-- > 0)
            OK(sn_release(receive(pair.out)));
        FAILS(SN_PEER_GONE, "shut down", sn_parcel_send(large, pair.in, 0));
        FAILS(SN_CLOSED, "closed", sn_parcel_send(small, pair.in, 0));
        FAILS(SN_BAD_MESSAGE, "cut short", sn_parcel_receive(pair.out, 0, &out));
        FAILS(SN_CLOSED, "closed", sn_parcel_receive(pair.out, 0, &out));
    }
    PAIR(pair, SOCK_STREAM);
    send_bytes(pair.in, golden, 100, -1);
    FAILS(SN_PEER_GONE, "after 100 bytes", sn_parcel_receive(pair.out, 0, &(sn_parcel){0}));
}
