/* What a store's server and its clients say to each other. docs/formats.md describes the conversation. */
#pragma once

#include <sennet/store.h>

#include "base/status.h"

enum { STORE_MAGIC = 0x54534e53 /* "SNST" */, STORE_FORMAT = 1, STORE_FEATURES = 0, MAX_TEXT_SIZE = 2048 };

#define DEFAULT_STORE_NAME "store"

/* Versions stay below this, so that counting up from one can never overflow. */
#define VERSION_LIMIT (UINT64_C(1) << 62)
/* No version has more bytes than this, so that their sum cannot overflow either. */
#define MAX_ENTRY_SIZE (UINT64_C(1) << 44)

/* These numbers are on the wire, as are the flags. */
enum store_message_type {
    /* From a client. Its text is a key. */
    STORE_HELLO = 1,
    STORE_GET = 2,
    STORE_COMMIT = 3,  /* A get that brings the parcel that its sender has made, and the `version` of STORE_MAKE. */
    STORE_RESTORE = 4, /* A get that brings `version`, which its sender has copied back to the GPU. */
    STORE_WATCH = 5,
    STORE_HOLD = 6,   /* Tells a new server of a version that the client still has. */
    STORE_SUPPLY = 7, /* Answers STORE_SEND_BACK. */
    STORE_END = 8,    /* Ends whatever the request with this id waits for, was chosen for, or holds. */
    STORE_PUT = 9,
    STORE_REMOVE = 10,
    STORE_PARK = 11,
    STORE_LIST = 12,
    STORE_OBSERVE = 13,

    /* From the server. Its text is a reason. */
    STORE_WELCOME = 64,
    STORE_RESULT = 65,  /* The last answer to a request. With an id of 0, it refuses the whole connection. */
    STORE_WAITING = 66, /* Says why there is no other answer yet. */
    STORE_PARCEL = 67,  /* The client holds this version until it sends STORE_END. */
    STORE_MAKE = 68,
    STORE_UNPARK = 69,   /* Brings the parcel in host memory, for the client to copy. */
    STORE_SEND_BACK = 70 /* Asks a holder for its parcel. */
};

enum store_flag {
    STORE_WRITABLE = 1,
    STORE_MAY_MAKE = 2,    /* on a get */
    STORE_IS_MAKING = 4,   /* on a get: an earlier server chose the sender */
    STORE_FOR_PARKING = 8, /* on a get: a key that is parked stays so */
    STORE_KNOWN_FLAGS = 15,
    STORE_BRIEFLY = 16 /* on STORE_WAITING: even a client with a timeout of 0 should wait */
};

struct store_header {
    uint32_t magic;
    uint16_t format, type;
    uint32_t flags, status;
    uint64_t id; /* The client picks it for a request, and each answer repeats it. */
    uint64_t version;
    uint64_t condition; /* `newer_than` of a get, `replaces` of a put, or the id of the get before a park */
    uint64_t size;      /* of a version's allocations */
    sn_uuid device;
    uint64_t features; /* in STORE_HELLO and STORE_WELCOME */
    uint64_t cargo_size;
    uint32_t fd_count, text_size;
    uint64_t source;        /* The fingerprint of the checkpoint that a version was loaded from, or 0. */
    uint64_t wanted_source; /* Unless this is 0, a get takes no version from another source. */
    unsigned char spare[24];
};

/* The cargo that answers STORE_LIST is a row of these, in no order. Each is followed by the process id of each holder,
 * by its key with a zero at the end, and by padding to a multiple of 8 bytes. */
struct listed_entry {
    uint32_t record_size, state;
    uint64_t version, size;
    sn_uuid device;
    uint32_t flags, holder_count;
    unsigned char spare[16];
};

/* The cargo that answers STORE_OBSERVE. */
struct listed_totals {
    int32_t process;
    uint32_t key_count, client_count, spare;
    uint64_t device_bytes, parked_bytes, max_bytes;
};

/* Gives SN_OK for UTF-8 text of 1 to SN_STORE_MAX_KEY_SIZE bytes. */
sn_status check_key(const char *key);

/* Gives a key as it should appear in a message: in quotes, with control characters escaped, and cut if it is long. */
enum { QUOTED_KEY_SIZE = 160 };
const char *quote_key(const char *key, char out[static QUOTED_KEY_SIZE]);
#define QUOTED_KEY(key) quote_key(key, (char[QUOTED_KEY_SIZE]){0})

static inline bool same_uuid(sn_uuid a, sn_uuid b) {
    return memcmp(&a, &b, sizeof a) == 0;
}
