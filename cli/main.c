/* The command-line tool: picks a command, runs it, and turns the outcome into an exit status. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"

static const struct command *const commands[] = {&info_command, &ls_command,      &doctor_command,
                                                 &send_command, &receive_command, NULL};

static void print_help(FILE *to) {
    fprintf(to, "usage: sennet COMMAND [OPTIONS]\n       sennet --help | --version\n\n");
    for (const struct command *const *command = commands; *command; command++)
        fprintf(to, "  %-9s%s\n", (*command)->name, (*command)->summary);
    fprintf(to, "\nEach command has its own --help.\n"
                "SENNET_DRIVER is cuda, soft (no GPU) or auto, the default. SENNET_DIR is the folder of names.\n");
}

/* The library would otherwise be given a closed standard descriptor's number, and frames would go into its socket.
 * Each is opened the wrong way round, so that using it still fails. */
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
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    reserve_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    const char *driver = getenv("SENNET_DRIVER");
    if (!driver || !*driver)
        setenv("SENNET_DRIVER", "auto", 1);

    bool succeeded = run(argc - 1, argv + 1);
    if (flush_output() && succeeded)
        return EXIT_SUCCESS;
    note("%s", failure());
    return EXIT_FAILURE;
}
