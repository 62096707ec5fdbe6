/* What every example needs: stopping at the first failure, and a device even where there is no GPU. */
#pragma once

#include <sennet/sennet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static inline void check(sn_status status) {
    if (status != SN_OK) {
        fprintf(stderr, "%s: %s\n", sn_status_name(status), sn_last_error());
        exit(1);
    }
}

static inline sn_device first_device(void) {
    setenv("SENNET_DRIVER", "auto", 0);
    sn_device device;
    check(sn_device_get(0, &device));
    return device;
}

/* Runs two sides of a job as two processes, and gives 0 if both do. CUDA does not survive a fork, so this comes first.
 */
static inline int run_both(int (*in_parent)(const char *name), int (*in_child)(const char *name)) {
    setenv("SENNET_DRIVER", "auto", 0);
    char name[32];
    snprintf(name, sizeof name, "example-%d", getpid());
    pid_t child = fork();
    if (child == 0)
        exit(in_child(name));
    int status = 1;
    return child < 0 || in_parent(name) != 0 || waitpid(child, &status, 0) != child || status != 0;
}
