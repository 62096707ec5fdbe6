/* Parses a command line into a request, and prints the help on its options. */
#include <errno.h>
#include <getopt.h>
#include <grp.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "spelling.h"

static const struct known_option {
    enum option_flag flag;
    const char *name, *value, *help;
} known[] = {
    {OPTION_JSON, "json", "", "print JSON"},
    {OPTION_SHAPE, "shape", "N,N,...", "a frame's dimensions, outermost first, as in 1080,1920,3 or 1080x1920x3"},
    {OPTION_DTYPE, "dtype", "TYPE", "the type of a frame's elements, such as float16, bf16 or int32 (default uint8)"},
    {OPTION_RAW, "raw", "", "take the input as raw frames, even if it looks like a NumPy file"},
    {OPTION_CONSUMERS, "consumers", "N",
     "wait for this many consumers before the first frame (default 1, or 0 for a queue)"},
    {OPTION_SLOTS, "slots", "N", "how many frames the channel's ring holds (default 8)"},
    {OPTION_QUEUE, "queue", "", "make a work queue, which keeps each frame until one worker has finished it"},
    {OPTION_MAX_DELIVERIES, "max-deliveries", "N", "how often a queue delivers a frame before dropping it (default 3)"},
    {OPTION_DESCRIPTION, "description", "FILE", "up to 64 KiB that describe the frames, such as a calibration"},
    {OPTION_MEDIA_TYPE, "media-type", "TYPE", "the description's media type, such as application/json"},
    {OPTION_WORKER, "worker", "", "take a share of a work queue, and finish each frame once it is safely written"},
    {OPTION_DENSE, "dense", "", "write the elements of each part in turn, with no padding"},
    {OPTION_LATEST, "latest", "", "skip to the newest frame, and never hold the producer back"},
    {OPTION_COUNT, "count", "N", "stop after this many frames"},
    {OPTION_DETACH, "detach", "", "go on in the background, and return once the store is ready"},
    {OPTION_MAX_BYTES, "max-bytes", "SIZE", "the most GPU memory that the store may hold, as in 80G, 1.5GiB or 500 MB"},
    {OPTION_GROUP, "group", "GROUP", "admit the members of this group, besides this user"},
    {OPTION_INCLUDE, "include", "PATTERN",
     "take only the tensors whose names match, as in 'encoder.*'; may be repeated"},
    {OPTION_EXCLUDE, "exclude", "PATTERN", "leave out the tensors whose names match; may be repeated"},
    {OPTION_NAME, "name", "NAME", "the store's name, or the path of its socket (default store)"},
    {OPTION_DEVICE, "device", "N", "the GPU to use, as numbered by `sennet info`"},
    {OPTION_TIMEOUT, "timeout", "SECONDS", "give up after waiting this long for another process"},
    {OPTION_HELP, "help", "", "print this help"},
};
enum { KNOWN_COUNT = COUNT_OF(known) };

static bool takes(const struct command *command, const struct known_option *option) {
    return option->flag & (command->options | OPTION_HELP);
}

void print_command_help(const struct command *command) {
    printf("usage: sennet %s %s\n\n%s.\n\n%s\n\n", command->name, command->synopsis, command->summary,
           command->details);
    for (const struct known_option *option = known; option < known + KNOWN_COUNT; option++)
        if (takes(command, option))
            printf("  --%s %-*s%s\n", option->name, 17 - (int)strlen(option->name), option->value, option->help);
}

/* strtoull alone would let through spaces, signs and trailing junk. */
static uint64_t parse_number(const char *what, const char *text, uint64_t least, uint64_t most) {
    errno = 0;
    uint64_t number = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, DIGITS)] || number < least)
        refuse_usage("%s must be a whole number of at least %" PRIu64 ", not \"%s\"", what, least, text);
    if (errno == ERANGE || number > most)
        refuse_usage("%s is too large: %s is more than %" PRIu64, what, text, most);
    return number;
}

static int parse_timeout(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || end != text + strspn(text, DIGITS ".") || (*end && strcmp(end, "s") != 0) ||
        seconds > INT_MAX / 1000)
        refuse_usage("--timeout must be a number of seconds from 0 to %d, not \"%s\"", INT_MAX / 1000, text);
    return (int)(seconds * 1000);
}

static uint32_t parse_group(const char *text) {
    const struct group *group = getgrnam(text);
    if (!group && (!*text || text[strspn(text, DIGITS)]))
        refuse_usage("there is no group \"%s\"; --group takes a name or a number, as `id` shows them", text);
    return group ? group->gr_gid : (uint32_t)parse_number("--group", text, 0, UINT32_MAX - 1);
}

static const char *parse_media_type(const char *text) {
    size_t most = sizeof((sn_description *)0)->media_type - 1;
    if (strlen(text) > most)
        refuse_usage("--media-type has more than %zu characters; put the details in a file for --description", most);
    for (const char *c = text; *c; c++)
        if (*c < ' ' || *c > '~')
            refuse_usage("--media-type must be printable ASCII, such as application/json, not \"%s\"", text);
    return text;
}

static void add_pattern(struct patterns *patterns, const char *option, const char *pattern) {
    if (patterns->count == MAX_PATTERNS)
        refuse_usage("%s may be given at most %d times; a * in a pattern matches any text", option, MAX_PATTERNS);
    patterns->items[patterns->count++] = pattern;
}

/* Without quotes, the shell makes two arguments of 500 MB. This takes the second from getopt. */
static const char *take_unit(const char *number, char **argv) {
    bool has_unit = number[strspn(number, DIGITS ".")] != '\0';
    return has_unit || !argv[optind] || *argv[optind] == '-' ? NULL : argv[optind++];
}

static void apply(struct request *request, enum option_flag flag, const char *value, char **argv) {
    request->given |= flag;
    switch (flag) {
    case OPTION_SHAPE:
        parse_shape(value, &request->part);
        break;
    case OPTION_DTYPE:
        request->part.element = parse_dtype(value);
        break;
    case OPTION_CONSUMERS:
        request->consumers = (int)parse_number("--consumers", value, 0, SN_MAX_CONSUMERS);
        break;
    case OPTION_SLOTS:
        request->slots = (uint32_t)parse_number("--slots", value, 1, SN_MAX_SLOTS);
        break;
    case OPTION_MAX_DELIVERIES:
        request->max_deliveries = (uint32_t)parse_number("--max-deliveries", value, 1, SN_MAX_DELIVERIES);
        break;
    case OPTION_MEDIA_TYPE:
        request->media_type = parse_media_type(value);
        break;
    case OPTION_DESCRIPTION:
        request->description_path = value;
        break;
    case OPTION_COUNT:
        request->count = parse_number("--count", value, 1, UINT64_MAX);
        break;
    case OPTION_DEVICE:
        request->device = (int)parse_number("--device", value, 0, INT_MAX);
        break;
    case OPTION_TIMEOUT:
        request->timeout_ms = parse_timeout(value);
        break;
    case OPTION_NAME:
        request->store = value;
        break;
    case OPTION_MAX_BYTES:
        request->max_bytes = parse_size(value, take_unit(value, argv));
        break;
    case OPTION_GROUP:
        request->group = parse_group(value);
        break;
    case OPTION_INCLUDE:
        add_pattern(&request->include, "--include", value);
        break;
    case OPTION_EXCLUDE:
        add_pattern(&request->exclude, "--exclude", value);
        break;
    case OPTION_QUEUE:
    case OPTION_WORKER:
    case OPTION_DETACH:
    case OPTION_JSON:
    case OPTION_RAW:
    case OPTION_DENSE:
    case OPTION_LATEST:
    case OPTION_HELP:
        break;
    }
}

/* Without quotes, the shell makes three arguments of the shape 4, 4, 3. */
static bool is_rest_of_shape(const char *argument) {
    return *argument && !argument[strspn(argument, DIGITS ",xX]\u00d7")] && access(argument, F_OK) != 0;
}

static const struct {
    size_t least, most;
    const char *needs;
} arguments[] = {
    [NO_ARGUMENTS] = {0, 0, NULL},
    [NAME] = {1, 1, "a channel's name"},
    [NAME_AND_FILE] = {1, 2, "a channel's name"},
    [KEY_OR_NOTHING] = {0, 1, NULL},
    [KEY] = {1, 1, "a key"},
    [KEY_AND_PATH] = {2, 2, "a key and then a path"},
};

static void take_arguments(const struct command *command, struct request *request) {
    if (command->arguments == ANY_NAMES)
        return;
    size_t most = arguments[command->arguments].most;
    if (request->name_count < arguments[command->arguments].least)
        refuse_usage("%s needs %s; see `sennet %s --help`", command->name, arguments[command->arguments].needs,
                     command->name);
    for (size_t i = 1; i < request->name_count && (request->given & OPTION_SHAPE); i++)
        if (is_rest_of_shape(request->names[i]))
            refuse_usage("there is no file \"%s\"; if that is part of --shape, put the whole shape in quotes",
                         request->names[i]);
    if (request->name_count > most)
        refuse_usage("unexpected argument \"%s\"; see `sennet %s --help`", request->names[most], command->name);
    if (request->name_count == 2)
        request->path = request->names[--request->name_count];
}

struct request parse_request(const struct command *command, int argc, char **argv) {
    struct option options[KNOWN_COUNT + 3] = {0}, *next = options;
    for (const struct known_option *option = known; option < known + KNOWN_COUNT; option++)
        if (takes(command, option))
            *next++ = (struct option){option->name, *option->value ? required_argument : no_argument, NULL,
                                      (int)option->flag};
    /* These abbreviate --device, though --dense and --description begin with them too. */
    if (command->options & OPTION_DENSE)
        *next++ = (struct option){"d", required_argument, NULL, OPTION_DEVICE};
    if (command->options & (OPTION_DENSE | OPTION_DESCRIPTION))
        *next++ = (struct option){"de", required_argument, NULL, OPTION_DEVICE};

    struct request request = {.part.element = SN_U8, .media_type = "", .count = UINT64_MAX, .timeout_ms = SN_FOREVER};
    bool takes_key =
        command->arguments == KEY_OR_NOTHING || command->arguments == KEY || command->arguments == KEY_AND_PATH;
    argv[0] = "sennet"; /* getopt begins its messages with this. */
    for (int found; (found = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (found == '?')
            refuse_usage("%ssee `sennet %s --help`", takes_key ? "a key that begins with a dash goes after --; " : "",
                         command->name);
        apply(&request, found == 'h' ? OPTION_HELP : (enum option_flag)found, optarg, argv);
    }
    if (!(request.given & (OPTION_CONSUMERS | OPTION_QUEUE)))
        request.consumers = 1;
    request.names = argv + optind;
    request.name_count = (size_t)(argc - optind);
    if (!(request.given & OPTION_HELP))
        take_arguments(command, &request);
    return request;
}
