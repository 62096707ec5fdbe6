#include "share/wire.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define MAGIC "SNPARCEL"
enum { VERSION = 1, HAS_LEASE = 1, READ_ONLY = 1 };

size_t wire_size(const struct parcel *parcel) {
    size_t size = HEADER_SIZE + parcel->items_size + parcel->grants.count * GRANT_SIZE;
    return size + parcel->grants.fd_count * PIECE_SIZE;
}

static void put_bytes(unsigned char **at, const void *bytes, size_t size) {
    *at = mempcpy(*at, bytes, size);
}

static void put_number(unsigned char **at, size_t width, uint64_t value) {
    for (; width-- > 0; value >>= 8)
        *(*at)++ = (unsigned char)value;
}

static size_t pool_place(const struct grant_table *grants, const struct grant *grant) {
    size_t place = 0;
    while (grant->pool && !same_id(grants->items[place]->id, grant->pool->id))
        place++;
    return place;
}

void wire_encode(const struct parcel *parcel, unsigned char *bytes, int *fds) {
    const struct grant_table *grants = &parcel->grants;
    unsigned char **at = &bytes;
    put_bytes(at, MAGIC, 8);
    put_number(at, 4, VERSION);
    put_number(at, 4, grants->fd_count);
    put_number(at, 8, wire_size(parcel));
    put_number(at, 4, grants->count);
    put_number(at, 4, parcel->count);
    for (size_t i = 0; i < grants->count; i++) {
        const struct grant *grant = grants->items[i];
        put_number(at, 4, grant->kind);
        put_number(at, 4, grant->lease >= 0 ? HAS_LEASE : 0);
        put_number(at, 4, grant->piece_count);
        put_number(at, 4, pool_place(grants, grant));
        put_bytes(at, &grant->id, 16);
        put_bytes(at, &grant->device, 16);
        put_number(at, 8, grant->size);
        put_bytes(at, grant->handle, 64);
        if (grant->lease >= 0) {
            put_number(at, 8, 0);
            *fds++ = grant->lease;
        }
        for (size_t j = 0; j < grant->piece_count; j++) {
            put_number(at, 8, grant->pieces[j].size);
            *fds++ = grant->pieces[j].fd;
        }
    }
    for (size_t i = 0; i < parcel->count; i++) {
        const struct item *item = parcel_item(parcel, i);
        put_number(at, 4, item->kind);
        put_number(at, 4, item->read_only ? READ_ONLY : 0);
        put_number(at, 4, item->grant);
        put_number(at, 4, strlen(item->name));
        put_number(at, 8, item->offset);
        put_number(at, 8, item->size);
        put_bytes(at, item->name, strlen(item->name));
        if (item == parcel->arrays.edited)
            arrays_write(&parcel->arrays, *at); /* It is the last. */
        else if (item->kind == SN_ITEM_BYTES)
            put_bytes(at, item->bytes, item->size);
    }
}

struct reader {
    const unsigned char *at;
    size_t left;
    int *fds;
    size_t fds_left;
    struct object *keeper;
};

#define EXPECT(condition, ...) TRY((condition) ? SN_OK : fail(SN_BAD_MESSAGE, "the parcel is malformed: " __VA_ARGS__))

/* The caller has checked that there is enough left. */
static const unsigned char *take_bytes(struct reader *reader, size_t size) {
    reader->left -= size;
    reader->at += size;
    return reader->at - size;
}

static uint64_t take_number(struct reader *reader, size_t width) {
    uint64_t value = 0;
    for (const unsigned char *bytes = take_bytes(reader, width); width-- > 0;)
        value = value << 8 | bytes[width];
    return value;
}

sn_status wire_measure(const unsigned char header[HEADER_SIZE], size_t *size, size_t *fd_count) {
    struct reader reader = {.at = header, .left = HEADER_SIZE};
    if (memcmp(take_bytes(&reader, 8), MAGIC, 8) != 0)
        return fail(SN_BAD_MESSAGE, "what arrived is not a parcel");
    size_t version = take_number(&reader, 4);
    if (version > VERSION)
        return fail(SN_UNSUPPORTED, "the parcel has format version %zu, and this sennet reads %d; update it", version,
                    VERSION);
    EXPECT(version > 0, "its version is 0");
    *fd_count = take_number(&reader, 4);
    *size = take_number(&reader, 8);
    size_t grants = take_number(&reader, 4), items = take_number(&reader, 4);
    EXPECT(*size >= HEADER_SIZE && *size <= SN_PARCEL_MAX_SIZE, "it claims %zu bytes, and the limit is %d", *size,
           SN_PARCEL_MAX_SIZE);
    EXPECT(*fd_count <= SN_PARCEL_MAX_DESCRIPTORS, "it claims %zu descriptors, and the limit is %d", *fd_count,
           SN_PARCEL_MAX_DESCRIPTORS);
    EXPECT(items <= SN_PARCEL_MAX_ITEMS, "it claims %zu items, and the limit is %d", items, SN_PARCEL_MAX_ITEMS);
    EXPECT(grants <= *fd_count, "it claims %zu grants for %zu descriptors", grants, *fd_count);
    return SN_OK;
}

static sn_status check_lease(int fd) {
    int type = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0 && errno != ENOTSOCK &&
        errno != EBADF) /* An O_PATH descriptor gives EBADF. */
        return fail_errno("cannot look at a descriptor of the parcel");
    EXPECT(type == SOCK_SEQPACKET, "a descriptor is of the wrong kind");
    return SN_OK;
}

/* The driver exports character devices, or under WSL 2 anonymous inodes, which have no file type. The software device
 * exports regular files. Only the import shows whether a descriptor really is memory. */
static sn_status check_memory(int fd) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno("cannot look at a descriptor of the parcel");
    EXPECT(S_ISCHR(status.st_mode) || S_ISREG(status.st_mode) || (status.st_mode & S_IFMT) == 0,
           "a descriptor is of the wrong kind");
    return SN_OK;
}

static sn_status take_piece(struct reader *reader, sn_status (*check_kind)(int), struct piece *out) {
    EXPECT(reader->left >= PIECE_SIZE, "it ends inside a grant");
    EXPECT(reader->fds_left > 0, "a descriptor is missing");
    TRY(check_kind(*reader->fds));
    *out = (struct piece){fd_take(reader->fds++), take_number(reader, 8)};
    reader->fds_left--;
    return SN_OK;
}

static sn_status take_grant(struct reader *reader, struct grant_table *grants) {
    EXPECT(reader->left >= GRANT_SIZE, "it ends inside a grant");
    size_t kind = take_number(reader, 4), flags = take_number(reader, 4);
    size_t pieces = take_number(reader, 4), pool = take_number(reader, 4);
    EXPECT(kind >= GRANT_VIRTUAL && kind <= GRANT_EVENT, "a grant is of kind %zu", kind);
    EXPECT(flags == HAS_LEASE || (flags == 0 && kind == GRANT_VIRTUAL), "a grant has flags 0x%zx", flags);
    EXPECT(kind == GRANT_VIRTUAL ? pieces > 0 && pieces <= reader->fds_left : pieces == (kind == GRANT_POOL),
           "a grant has %zu pieces", pieces);
    UNREFFED struct grant *grant = NULL;
    TRY(grant_new((enum grant_kind)kind, pieces, &grant));
    grant->keeper = ref(reader->keeper);
    memcpy(&grant->id, take_bytes(reader, 16), 16);
    memcpy(&grant->device, take_bytes(reader, 16), 16);
    grant->size = take_number(reader, 8);
    memcpy(grant->handle, take_bytes(reader, 64), 64);
    EXPECT(kind == GRANT_POOLED ? pool < grants->count && grants->items[pool]->kind == GRANT_POOL : pool == 0,
           "grant %zu is not a pool", pool);
    grant->pool = kind == GRANT_POOLED ? ref(grants->items[pool]) : NULL;
    if (flags & HAS_LEASE) {
        struct piece lease;
        TRY(take_piece(reader, check_lease, &lease));
        grant->lease = lease.fd;
        EXPECT(lease.size == 0, "a lease has a size");
    }
    uint64_t total = 0;
    for (struct piece *piece = grant->pieces; piece < grant->pieces + pieces; total += piece++->size) {
        TRY(take_piece(reader, check_memory, piece));
        EXPECT(fits(total, piece->size, grant->size), "a grant's pieces are larger than it is");
    }
    EXPECT(pieces == 0 || total == grant->size, "a grant's pieces are smaller than it is");
    size_t before = grants->count;
    TRY(grant_table_add(grants, grant, &(uint32_t){0}));
    EXPECT(grants->count > before, "two grants have one id");
    return SN_OK;
}

static sn_item_kind item_kind_of(const struct grant *grant) {
    return grant->kind == GRANT_POOL ? SN_ITEM_POOL : grant->kind == GRANT_EVENT ? SN_ITEM_EVENT : SN_ITEM_BUFFER;
}

static sn_status take_item(struct reader *reader, struct parcel *parcel) {
    EXPECT(reader->left >= ITEM_SIZE, "it ends inside an item");
    size_t kind = take_number(reader, 4), flags = take_number(reader, 4);
    size_t place = take_number(reader, 4), name_size = take_number(reader, 4);
    uint64_t offset = take_number(reader, 8), size = take_number(reader, 8);
    EXPECT(name_size > 0 && name_size <= SN_PARCEL_MAX_NAME && name_size <= reader->left, "a name has %zu bytes",
           name_size);
    char name[SN_PARCEL_MAX_NAME + 1];
    *(char *)mempcpy(name, take_bytes(reader, name_size), name_size) = '\0';
    EXPECT(strlen(name) == name_size, "a name has a zero in it");
    struct item item = {(sn_item_kind)kind, flags, (uint32_t)place, offset, size, name, NULL};
    if (kind == SN_ITEM_BYTES) {
        EXPECT(flags == 0 && place == 0 && offset == 0 && size <= reader->left,
               "\"%s\" is not the bytes that it claims", name);
        item.bytes = take_bytes(reader, size);
    } else {
        const struct grant *grant = place < parcel->grants.count ? parcel->grants.items[place] : NULL;
        EXPECT(grant && item_kind_of(grant) == kind, "\"%s\" has no grant of its kind", name);
        EXPECT(flags == 0 || (flags == READ_ONLY && grant->kind == GRANT_VIRTUAL), "\"%s\" has flags 0x%zx", name,
               flags);
        EXPECT(fits(offset, size, grant->size), "\"%s\" reaches outside its allocation", name);
    }
    sn_status status = parcel_add(parcel, item);
    return status == SN_IN_USE ? fail(SN_BAD_MESSAGE, "the parcel is malformed: two items are named \"%s\"", name)
                               : status;
}

sn_status wire_decode(const unsigned char *bytes, size_t size, int *fds, size_t fd_count, struct parcel **out) {
    return wire_decode_for(NULL, bytes, size, fds, fd_count, out);
}

sn_status wire_decode_for(struct object *keeper, const unsigned char *bytes, size_t size, int *fds, size_t fd_count,
                          struct parcel **out) {
    size_t stated_size, stated_fds;
    EXPECT(size >= HEADER_SIZE, "it ends inside its header");
    TRY(wire_measure(bytes, &stated_size, &stated_fds));
    EXPECT(fd_count == stated_fds, "it came with %zu descriptors, but claims %zu", fd_count, stated_fds);
    EXPECT(size == stated_size, "it has %zu bytes, but claims %zu", size, stated_size);
    struct reader reader = {bytes, size, fds, fd_count, keeper};
    take_bytes(&reader, HEADER_SIZE - 8);
    size_t grants = take_number(&reader, 4), items = take_number(&reader, 4);
    UNREFFED struct parcel *parcel = NULL;
    TRY(parcel_new(&parcel));
    parcel->keeper = ref(keeper);
    while (grants-- > 0)
        TRY(take_grant(&reader, &parcel->grants));
    while (items-- > 0)
        TRY(take_item(&reader, parcel));
    EXPECT(reader.left == 0 && reader.fds_left == 0, "%zu bytes and %zu descriptors are left over", reader.left,
           reader.fds_left);
    *out = TAKE(parcel);
    return SN_OK;
}
