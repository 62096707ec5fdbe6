/* Whatever clients send, the store's server goes on, its totals stay true, and it loses no descriptor.
 *
 * The input is a row of steps for three clients. Most steps become a well-formed message with odd fields, so that they
 * reach the keys and tickets. The rest are raw packets and hang-ups. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/message.h"
#include "share/wire.h"
#include "store/server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char folder[] = "/tmp/sennet-fuzz-XXXXXX", name[64], journal[64];
static int memory;

static void require(bool condition) {
    if (!condition)
        abort();
}

static void remove_folder(void) {
    rmdir(folder);
}

struct input {
    const uint8_t *at, *end;
};

static uint8_t next_byte(struct input *input) {
    return input->at < input->end ? *input->at++ : 0;
}

static struct cargo *new_cargo(uint8_t kind) {
    UNREFFED struct parcel *parcel = NULL;
    UNREFFED struct grant *grant = NULL;
    struct cargo *cargo = NULL;
    require(parcel_new(&parcel) == SN_OK && grant_new(GRANT_VIRTUAL, 1, &grant) == SN_OK);
    grant->device.bytes[0] = kind >> 2 & 1;
    grant->pieces[0] = (struct piece){FD_COPY(memory), grant->size = 1 + (kind >> 3 & 1)};
    require(grant_table_add(&parcel->grants, grant, &(uint32_t){0}) == SN_OK);
    require(cargo_pack(parcel, NEVER, &cargo) == SN_OK);
    if (kind >= 0xf0)
        cargo->bytes[(size_t)(kind & 15) * 10] ^= 1;
    return cargo;
}

static void send_message(struct server *server, int socket, struct input *input) {
    struct store_header header = {.type = next_byte(input) % 16};
    uint8_t small = next_byte(input), versions = next_byte(input), cargo_kind = next_byte(input);
    header.flags = small & 15;
    header.id = small >> 4 & 3;
    header.version = server->counter - (versions & 3);
    header.condition = (uint64_t[]){0, server->counter, SN_STORE_MISSING, 1}[versions >> 2 & 3];
    header.size = 1 + (versions >> 4 & 1);
    header.device.bytes[0] = versions >> 5 & 1;
    header.source = cargo_kind >> 4 & 1;
    header.wanted_source = cargo_kind >> 5 & 3;
    UNREFFED struct cargo *cargo = cargo_kind & 3 ? new_cargo(cargo_kind) : NULL;
    struct transport transport = {.socket = socket};
    require(transport_queue(&transport, header, (const char *[]){"a", "b", "a", "\xff"}[small >> 6], cargo));
    transport_send(&transport, versions >= 0xf0 ? 1 : SIZE_MAX);
    transport_clear(&transport);
}

static void send_raw(int socket, struct input *input, uint8_t step) {
    unsigned char packet[256] = {0};
    size_t size = next_byte(input), copied = smaller(size, (size_t)(input->end - input->at));
    memcpy(packet, input->at, copied);
    input->at += copied;
    if (step & 32)
        memcpy(packet, &(struct store_header){STORE_MAGIC, STORE_FORMAT}, offsetof(struct store_header, type));
    message_send(socket, packet, size, (int[]){memory, socket, memory}, step >> 6);
}

static int connect_to(struct server *server, bool greets) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    int theirs = FD_OPEN(ends[1]);
    require(client_add(server, &theirs) == SN_OK);
    require(!greets || send_greeting(ends[0], (struct store_header){.type = STORE_HELLO}));
    return ends[0];
}

static void check_totals(const struct server *server) {
    uint64_t on_device = 0, on_host = 0, keys = 0;
    EACH(key, key, server->keys) {
        keys += is_stored(key);
        EACH(version, version, key->versions) {
            require(version->holders || version == key->current);
            on_device += version->on_device || version->holders ? version->size : 0;
            on_host += version->on_host ? version->size : 0;
        }
    }
    require(on_device == server->device_bytes && on_host == server->parked_bytes && keys == server->key_count);
}

static struct server *new_server(void) {
    struct server *server;
    require(server_open(name, &(sn_store_server_options){sizeof(sn_store_server_options), .max_bytes = 4}, &server) ==
            SN_OK);
    return server;
}

static size_t count_our_descriptors(void) {
    size_t count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fd_is_ours(fd);
    return count;
}

static void run(struct input input) {
    struct server *server = new_server();
    int sockets[3] = {-1, -1, -1};
    while (input.at < input.end) {
        uint8_t step = next_byte(&input), action = step >> 2 & 7;
        int *socket = &sockets[(step & 3) % 3];
        if (*socket < 0)
            *socket = connect_to(server, step < 0xf8);
        if (action < 6) {
            send_message(server, *socket, &input);
        } else if (action == 6) {
            send_raw(*socket, &input, step);
        } else if (step & 32) {
            close(fd_take(socket));
        } else {
            unref(server);
            server = new_server();
        }
        require(server_turn(server, 0) == SN_OK);
        check_totals(server);
    }
    unref(server);
    unlink(journal);
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        close(sockets[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static size_t kept;
    if (!memory) {
        require((memory = open("/dev/null", O_RDONLY)) > 0 && mkdtemp(folder) && atexit(remove_folder) == 0);
        snprintf(name, sizeof name, "%s/store", folder);
        snprintf(journal, sizeof journal, "%s/.store.journal", folder);
        run((struct input){0});
        kept = count_our_descriptors();
    }
    run((struct input){data, data + size});
    if (count_our_descriptors() != kept)
        reclaimer_flush();
    require(count_our_descriptors() == kept);
    return 0;
}
