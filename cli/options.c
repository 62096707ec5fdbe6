/* From a command line to a request. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "report.h"

#define DIGITS "0123456789"

static const struct known_option {
    enum option_flag flag;
    const char *name, *value, *help;
} known[] = {
    {OPTION_JSON, "json", "", "print JSON"},
    {OPTION_SHAPE, "shape", "N,N,...", "a frame's dimensions, outermost first, as in 1080,1920,3"},
    {OPTION_DTYPE, "dtype", "TYPE", "its elements, such as float16 or int32 (uint8)"},
    {OPTION_CONSUMERS, "consumers", "N", "wait for this many consumers first (1)"},
    {OPTION_SLOTS, "slots", "N", "frames in the ring (8)"},
    {OPTION_LATEST, "latest", "", "skip to the newest frame, and never hold the producer back"},
    {OPTION_COUNT, "count", "N", "stop after this many frames"},
    {OPTION_DEVICE, "device", "N", "the GPU to use, as numbered by `sennet info`"},
    {OPTION_TIMEOUT, "timeout", "SECONDS", "the longest to wait for another process"},
    {OPTION_HELP, "help", "", "print this"},
};
enum { KNOWN_COUNT = sizeof known / sizeof *known };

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
    if (text[strspn(text, DIGITS ".")] || end == text || *end || seconds > INT_MAX / 1000)
        refuse_usage("--timeout must be a number of seconds from 0 to %d, not \"%s\"", INT_MAX / 1000, text);
    return (int)(seconds * 1000);
}

static void parse_shape(char *text, sn_part *part) {
    for (part->rank = 0; text; part->rank++) {
        if (part->rank == SN_MAX_RANK)
            refuse_usage("--shape has more than %d dimensions, which is the limit", SN_MAX_RANK);
        char *comma = strchr(text, ',');
        if (comma)
            *comma = '\0';
        part->shape[part->rank] = parse_number("each dimension of --shape", text, 1, PTRDIFF_MAX);
        if (comma)
            *comma = ','; /* This is argv, which ps shows. */
        text = comma ? comma + 1 : NULL;
    }
}

static sn_element parse_dtype(const char *text) {
    char names[FAILURE_SIZE] = "";
    for (sn_element element = 0; sn_element_name(element); element++) {
        if (strcmp(text, sn_element_name(element)) == 0)
            return element;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", sn_element_name(element));
    }
    refuse_usage("unknown --dtype \"%.100s\"; the known ones are %s", text, names);
}

static void apply(struct request *request, enum option_flag flag, char *value) {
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
    case OPTION_COUNT:
        request->count = parse_number("--count", value, 1, UINT64_MAX);
        break;
    case OPTION_DEVICE:
        request->device = (int)parse_number("--device", value, 0, INT_MAX);
        break;
    case OPTION_TIMEOUT:
        request->timeout_ms = parse_timeout(value);
        break;
    case OPTION_JSON:
    case OPTION_LATEST:
    case OPTION_HELP:
        break;
    }
}

static void check_names(const struct command *command, const struct request *request) {
    size_t wanted = command->names == ONE_NAME;
    if (request->name_count < wanted)
        refuse_usage("%s needs a channel's name; see `sennet %s --help`", command->name, command->name);
    if (request->name_count > wanted && command->names != ANY_NAMES)
        refuse_usage("unexpected argument \"%s\"; see `sennet %s --help`", request->names[wanted], command->name);
}

struct request parse_request(const struct command *command, int argc, char **argv) {
    struct option options[KNOWN_COUNT + 1] = {0}, *next = options;
    for (const struct known_option *option = known; option < known + KNOWN_COUNT; option++)
        if (takes(command, option))
            *next++ = (struct option){option->name, *option->value ? required_argument : no_argument, NULL,
                                      (int)option->flag};

    struct request request = {.part.element = SN_U8, .consumers = 1, .count = UINT64_MAX, .timeout_ms = SN_FOREVER};
    argv[0] = "sennet"; /* getopt begins its messages with this. */
    for (int found; (found = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (found == '?')
            refuse_usage("see `sennet %s --help`", command->name);
        apply(&request, found == 'h' ? OPTION_HELP : (enum option_flag)found, optarg);
    }
    request.names = argv + optind;
    request.name_count = (size_t)(argc - optind);
    if (!(request.given & OPTION_HELP))
        check_names(command, &request);
    return request;
}
