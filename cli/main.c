/* The command-line tool: picks a command, runs it, and turns the outcome into an exit status. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "signals.h"

static const struct command *const commands[] = {&info_command, &ls_command,      &doctor_command,
                                                 &send_command, &receive_command, NULL};

static void print_help(FILE *to) {
    fprintf(to, "usage: sennet COMMAND [OPTIONS]\n       sennet --help | --version\n\n");
    for (const struct command *const *command = commands; *command; command++)
        fprintf(to, "  %-9s%s\n", (*command)->name, (*command)->summary);
    fprintf(to, "\nEach command has its own --help.\n"
                "SENNET_DRIVER chooses the driver: cuda, soft (needs no GPU) or auto, the default.\n"
                "SENNET_DIR is the folder that holds the names of channels.\n");
}

/* If a standard descriptor were left closed, one of the library's sockets could get its number, and frames would be
 * written into that. Standard input is opened for writing and the others for reading, so that using them still fails.
 */
static void reserve_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static const struct command *find_command(const char *name) {
    for (const struct command *const *command = commands; *command; command++)
        if (strcmp(name, (*command)->name) == 0)
            return *command;
    refuse_usage("unknown %s \"%s\"; see `sennet --help`", *name == '-' ? "option" : "command", name);
}

static bool run(int argc, char **argv) {
    bool wants_help = strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0;
    if (wants_help || strcmp(argv[0], "--version") == 0) {
        if (argc > 1)
            refuse_usage("unexpected argument \"%s\"; see `sennet --help`", argv[1]);
        if (wants_help)
            print_help(stdout);
        else
            printf("sennet %s\n", sn_version());
        return true;
    }
    const struct command *command = find_command(argv[0]);
    struct request request = parse_request(command, argc, argv);
    if (!(request.given & OPTION_HELP))
        return command->run(&request);
    print_command_help(command);
    return true;
}

int main(int argc, char **argv) {
    catch_signals();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    reserve_standard_descriptors();
    const char *driver = getenv("SENNET_DRIVER");
    if (!driver || !*driver)
        setenv("SENNET_DRIVER", "auto", 1);

    bool succeeded = run(argc - 1, argv + 1);
    if (flush_output() && succeeded)
        return EXIT_SUCCESS;
    note("%s", failure());
    return EXIT_FAILURE;
}
