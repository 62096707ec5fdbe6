/* The other end of a channel or a store, for what the tool cannot show or make by itself.
 *
 * tool_peer describe NAME: writes each frame to standard output, and its part to standard error, as "uint8 4 3;".
 * tool_peer scatter NAME: publishes frames of randomly strided parts, and writes their elements to standard output.
 * tool_peer hold KEY: gets the key from the default store, and holds it until it is killed.
 * tool_peer make KEY: becomes the key's maker, and never finishes. */
#include <inttypes.h>
#include <sennet/sennet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_MS = 60000, FRAME_SIZE = 1 << 16, FRAMES = 300, MAX_PARTS = 4 };

static void check(sn_status status) {
    if (status != SN_OK) {
        fprintf(stderr, "%s\n", sn_last_error());
        exit(EXIT_FAILURE);
    }
}

static void describe(const char *name) {
    static unsigned char bytes[FRAME_SIZE];
    SN_SCOPED sn_consumer consumer = {0};
    SN_SCOPED sn_stream stream = {0};
    sn_device device;
    check(sn_consumer_open(name, NULL, PATIENCE_MS, &consumer));
    check(sn_consumer_device(consumer, &device));
    check(sn_stream_create(device, NULL, &stream));
    for (;;) {
        SN_SCOPED sn_buffer frame = {0};
        sn_frame_info info = {.struct_size = sizeof info};
        sn_status status = sn_consumer_receive(consumer, PATIENCE_MS, &frame, &info);
        if (status == SN_CLOSED)
            return;
        check(status);
        if (info.size > sizeof bytes || info.part_count != 1)
            abort();
        check(sn_buffer_download(bytes, frame, info.size, stream));
        fwrite(bytes, 1, info.size, stdout);
        fputs(sn_element_name(info.parts->element), stderr);
        for (size_t i = 0; i < info.parts->rank; i++)
            fprintf(stderr, " %" PRIu64, info.parts->shape[i]);
        fputs(";", stderr);
    }
}

static uint64_t random_below(uint64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state >> 33) % limit;
}

/* Each stride is the dense one, or a random one that may be 0, pad the rows, or overlap them. A few parts are empty. */
static sn_part random_part(void) {
    static const sn_element elements[] = {SN_U8, SN_F16, SN_F32, SN_C128};
    sn_part part = {.offset = random_below(1000), .element = elements[random_below(4)]};
    part.rank = (uint32_t)random_below(SN_MAX_RANK + 1);
    uint64_t dense = sn_element_size(part.element);
    for (size_t i = part.rank; i-- > 0; dense *= part.shape[i]) {
        part.shape[i] = random_below(50) ? 1 + random_below(part.rank > 5 ? 2 : 4) : 0;
        part.strides[i] = random_below(2) ? dense : random_below(8) * (1 + random_below(50));
    }
    if (part.rank > 0 && part.strides[0] == 0) /* Strides that are all 0 would mean a dense array. */
        part.strides[0] = 1;
    return part;
}

static void print_elements(const unsigned char *bytes, const sn_part *part, size_t dimension) {
    if (dimension == part->rank)
        fwrite(bytes, sn_element_size(part->element), 1, stdout);
    for (uint64_t i = 0; dimension < part->rank && i < part->shape[dimension]; i++)
        print_elements(bytes + i * part->strides[dimension], part, dimension + 1);
}

static void scatter(const char *name) {
    static unsigned char bytes[FRAME_SIZE];
    SN_SCOPED sn_producer producer = {0};
    SN_SCOPED sn_stream stream = {0};
    sn_device device;
    check(sn_device_get(0, &device));
    check(sn_stream_create(device, NULL, &stream));
    check(sn_producer_create(device, name, sizeof bytes, NULL, &producer));
    check(sn_producer_await_consumers(producer, 1, PATIENCE_MS));
    for (int round = 0; round < FRAMES; round++) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (unsigned char)random_below(256);
        sn_part parts[MAX_PARTS];
        sn_frame_info info = {.struct_size = sizeof info, .parts = parts};
        info.part_count = (uint32_t)random_below(MAX_PARTS + 1);
        for (size_t i = 0; i < info.part_count; i++) {
            parts[i] = random_part();
            print_elements(bytes + parts[i].offset, &parts[i], 0);
        }
        if (info.part_count == 0)
            fwrite(bytes, 1, sizeof bytes, stdout);
        SN_SCOPED sn_buffer frame = {0};
        check(sn_producer_loan(producer, PATIENCE_MS, &frame));
        check(sn_buffer_upload(frame, bytes, sizeof bytes, stream));
        check(sn_producer_publish(producer, frame, &info));
    }
}

static void hold(const char *key) {
    SN_SCOPED sn_store store = {0};
    SN_SCOPED sn_parcel parcel = {0};
    check(sn_store_open(NULL, PATIENCE_MS, &store));
    check(sn_store_get(store, key, 0, PATIENCE_MS, &parcel, NULL));
    pause();
}

static sn_status never_make(void *unused, sn_parcel *out) {
    pause();
    return SN_INTERRUPTED;
}

static void make(const char *key) {
    SN_SCOPED sn_store store = {0};
    check(sn_store_open(NULL, PATIENCE_MS, &store));
    check(sn_store_get_or_make(store, key, never_make, NULL, PATIENCE_MS, &(sn_parcel){0}, NULL));
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(const char *argument);
    } roles[] = {{"describe", describe}, {"scatter", scatter}, {"hold", hold}, {"make", make}};
    setenv("SENNET_DRIVER", "auto", 0); /* as in the tool */
    for (size_t i = 0; argc == 3 && i < sizeof roles / sizeof *roles; i++)
        if (strcmp(argv[1], roles[i].name) == 0) {
            roles[i].run(argv[2]);
            return EXIT_SUCCESS;
        }
    return EXIT_FAILURE;
}
