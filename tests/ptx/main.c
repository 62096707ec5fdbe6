/* The commands of the differential test. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "forms.h"

static const char usage[] = "usage: ptx_forms COMMAND [PATTERN]\n"
                            "  record FOLDER          runs each form on the device, and saves the results\n"
                            "  compare FOLDER FOLDER  shows where two recordings differ\n"
                            "  digest FOLDER          prints digests of the exact forms' results\n"
                            "  print                  prints the forms' PTX\n"
                            "A shell PATTERN, such as 'cvt.*.f16', picks forms by name.\n";

void require(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

FILE *open_results(const char *folder, const struct form *form, const char *mode) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, form->name) < PATH_MAX ? fopen(path, mode) : NULL;
}

int main(int count, char **arguments) {
    enum { PRINT, RECORD, DIGEST, COMPARE, UNKNOWN } command = PRINT;
    static const struct {
        const char *name;
        int words;
    } commands[] = {{"print", 2}, {"record", 3}, {"digest", 3}, {"compare", 4}};
    while (command < UNKNOWN && (count < 2 || strcmp(arguments[1], commands[command].name) != 0))
        command++;
    if (command == UNKNOWN || count < commands[command].words || count > commands[command].words + 1) {
        fputs(usage, stderr);
        return 2;
    }
    const char *pattern = count > commands[command].words ? arguments[count - 1] : "*";
    list_forms(pattern);
    if (form_count == 0) {
        fprintf(stderr, "ptx_forms: no form's name matches \"%s\"\n", pattern);
        return 2;
    }
    if (command == PRINT) {
        write_module(stdout, 0, form_count);
        return 0;
    }
    setvbuf(stdout, NULL, _IOLBF, 0); /* Several processes write to it. */
    if (command == COMPARE)
        return !compare(arguments[2], arguments[3]);
    return !(command == RECORD ? record(arguments[2]) : print_digests(arguments[2]));
}
