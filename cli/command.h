/* The tool's commands, and the request that a command line is parsed into. */
#pragma once

#include <sennet/sennet.h>

enum { EXIT_USAGE = 2 };

enum option_flag {
    OPTION_JSON = 1 << 0,
    OPTION_SHAPE = 1 << 1,
    OPTION_DTYPE = 1 << 2,
    OPTION_CONSUMERS = 1 << 3,
    OPTION_SLOTS = 1 << 4,
    OPTION_LATEST = 1 << 5,
    OPTION_COUNT = 1 << 6,
    OPTION_DEVICE = 1 << 7,
    OPTION_TIMEOUT = 1 << 8,
    OPTION_HELP = 1 << 9,
    OPTION_RAW = 1 << 10,
    OPTION_DENSE = 1 << 11,
    OPTION_NAME = 1 << 12,
    OPTION_MAX_BYTES = 1 << 13,
    OPTION_GROUP = 1 << 14,
    OPTION_DETACH = 1 << 15,
    OPTION_INCLUDE = 1 << 16,
    OPTION_EXCLUDE = 1 << 17,
    OPTION_QUEUE = 1 << 18,
    OPTION_MAX_DELIVERIES = 1 << 19,
    OPTION_WORKER = 1 << 20,
    OPTION_MEDIA_TYPE = 1 << 21,
    OPTION_DESCRIPTION = 1 << 22,
};

enum { MAX_PATTERNS = 64 };

struct patterns {
    size_t count;
    const char *items[MAX_PATTERNS];
};

struct request {
    char **names; /* of channels, checks or keys */
    size_t name_count;
    const char *path; /* of the FILE argument, or null */
    unsigned given;   /* the options that were on the command line */
    sn_part part;     /* from --shape and --dtype */
    int consumers;
    uint32_t slots;
    uint32_t max_deliveries;
    const char *media_type;       /* This fits in an sn_description, and is never null. */
    const char *description_path; /* or null */
    uint64_t count;
    int device;
    int timeout_ms;
    const char *store; /* from --name, or null */
    uint64_t max_bytes;
    uint32_t group;
    struct patterns include, exclude;
};

struct command {
    const char *name; /* A subcommand's has both words, as in "store ls". */
    const char *synopsis, *summary, *details;
    const struct command *const *subcommands; /* These end with null. A command has either them or `run`. */
    enum { NO_ARGUMENTS, NAME, NAME_AND_FILE, ANY_NAMES, KEY_OR_NOTHING, KEY, KEY_AND_PATH } arguments;
    unsigned options;
    bool (*run)(const struct request *request); /* If this gives false, failure() says why. */
};

extern const struct command info_command, ls_command, top_command, describe_command, doctor_command, send_command,
    receive_command, store_command;

/* `argv[0]` is the command's name. Bad usage ends the process. */
struct request parse_request(const struct command *command, int argc, char **argv);

void print_command_help(const struct command *command);
