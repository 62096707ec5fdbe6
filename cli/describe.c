/* sennet describe */
#include <string.h>
#include <unistd.h>

#include "survey.h"

/* Tabs and line ends are kept, and the other control characters are escaped. */
static void print_as_text(char *text) {
    static char printable[sizeof "\\u0000" * SN_MAX_DESCRIPTION_SIZE];
    for (char end = '\0'; *text || end != '\n'; text += *text != '\0') {
        char *piece = text;
        text += strcspn(text, "\t\n");
        char separator = *text;
        *text = '\0';
        if (separator == '\n' && text > piece && text[-1] == '\r')
            text[-1] = '\0';
        end = separator == '\t' ? '\t' : '\n';
        printf("%s%c", make_printable(piece, printable, sizeof printable), end);
        *text = separator;
    }
}

static bool run(const struct request *request) {
    static char bytes[SN_MAX_DESCRIPTION_SIZE + 1];
    sn_description description = {.struct_size = sizeof description};
    if (!ok(sn_channel_description(request->names[0], observer_timeout(request), &description, bytes,
                                   SN_MAX_DESCRIPTION_SIZE)))
        return false;
    if (description.size == 0)
        return fail("the producer of %s gave no description bytes; `sennet ls` shows any shape, type and media type",
                    QUOTED(request->names[0]));
    if (!isatty(STDOUT_FILENO))
        fwrite(bytes, 1, description.size, stdout);
    else if (strlen(bytes) == description.size)
        print_as_text(bytes);
    else
        return fail("the description is %u bytes of binary data; redirect standard output", description.size);
    return true;
}

const struct command describe_command = {
    .name = "describe",
    .synopsis = "NAME [OPTIONS]",
    .summary = "Write the bytes of a channel's description to standard output",
    .details = "A file or a pipe gets the bytes exactly. A terminal gets text, with control characters escaped.\n"
               "This neither joins the channel nor starts CUDA.",
    .arguments = NAME,
    .options = OPTION_TIMEOUT,
    .run = run,
};
