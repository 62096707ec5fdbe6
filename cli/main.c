/* The command-line tool: picks a command, runs it, and turns the outcome into an exit status. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "report.h"
#include "signals.h"

static const struct command tool = {
    .name = "",
    .synopsis = "COMMAND [OPTIONS]\n       sennet --help | --version",
    .details = "`python -m sennet.record` and `python -m sennet.replay` record channels and replay them.\n"
               "SENNET_DRIVER chooses the driver: cuda, soft (needs no GPU) or auto, the default.\n"
               "SENNET_DIR is the folder that holds the names of channels and stores.",
    .subcommands =
        (const struct command *const[]){&info_command, &ls_command, &top_command, &describe_command, &doctor_command,
                                        &send_command, &receive_command, &store_command, NULL},
};

static const char *last_word(const struct command *command) {
    const char *space = strrchr(command->name, ' ');
    return space ? space + 1 : command->name;
}

static const char *space_after(const struct command *group) {
    return *group->name ? " " : "";
}

static void print_help(const struct command *group, FILE *to) {
    fprintf(to, "usage: sennet %s%s%s\n\n", group->name, space_after(group), group->synopsis);
    for (const struct command *const *command = group->subcommands; *command; command++)
        fprintf(to, "  %-10s%s\n", last_word(*command), (*command)->summary);
    fprintf(to, "\nEach command has its own --help.\n%s\n", group->details);
}

/* If a standard descriptor were left closed, one of the library's sockets could get its number, and frames would be
 * written into that. Standard input is opened for writing and the others for reading, so that using them still fails.
 */
static void reserve_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

static const struct command *find_command(const struct command *group, const char *name) {
    for (const struct command *const *command = group->subcommands; *command; command++)
        if (strcmp(name, last_word(*command)) == 0)
            return *command;
    if (group == &tool && (strcmp(name, "record") == 0 || strcmp(name, "replay") == 0))
        refuse_usage("%s is in the Python package; run `python -m sennet.%s`", name, name);
    refuse_usage("unknown %s \"%s\"%s; see `sennet %s%s--help`", *name == '-' ? "option" : "command", name,
                 *name == '-' ? " (a command's options go after it)" : "", group->name, space_after(group));
}

/* `argv[0]` is the command's own name. */
static bool run(const struct command *command, int argc, char **argv) {
    if (command->run) {
        struct request request = parse_request(command, argc, argv);
        if (!(request.given & OPTION_HELP))
            return command->run(&request);
        print_command_help(command);
        return true;
    }
    if (argc < 2) {
        print_help(command, stderr);
        exit(EXIT_USAGE);
    }
    bool wants_help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    if (!wants_help && strcmp(argv[1], "--version") != 0)
        return run(find_command(command, argv[1]), argc - 1, argv + 1);
    if (argc > 2)
        refuse_usage("unexpected argument \"%s\"; see `sennet %s%s--help`", argv[2], command->name,
                     space_after(command));
    if (wants_help)
        print_help(command, stdout);
    else
        printf("sennet %s\n", sn_version());
    return true;
}

int main(int argc, char **argv) {
    catch_signals();
    reserve_standard_descriptors();
    const char *driver = getenv("SENNET_DRIVER");
    if (!driver || !*driver)
        setenv("SENNET_DRIVER", "auto", 1);

    bool succeeded = run(&tool, argc, argv);
    if (flush_output() && succeeded)
        return EXIT_SUCCESS;
    note("%s", failure());
    return EXIT_FAILURE;
}
