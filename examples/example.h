/* Helpers that the examples share: exit at the first failure, and use the software device where there is no GPU. */
#pragma once

#include <sennet/sennet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* Loads a kernel of the kernels.cu in this folder, from the build that suits the driver. */
static inline sn_kernel load_kernel(sn_device device, const char *name) {
    const char *driver;
    check(sn_driver_name(&driver));
    SN_SCOPED sn_library library = {0};
    check(sn_library_load_file(device, strcmp(driver, "soft") == 0 ? KERNELS_SOFT : KERNELS_PTX, &library));
    sn_kernel kernel;
    check(sn_library_kernel(library, name, &kernel));
    return kernel;
}

/* Runs two functions in two processes, and returns 0 if both return 0. Both get the same name to meet under. CUDA does
 * not survive a fork, so call this before any other use of sennet. */
static inline int run_both(int (*first)(const char *name), int (*second)(const char *name)) {
    setenv("SENNET_DRIVER", "auto", 0);
    char name[32];
    snprintf(name, sizeof name, "example-%d", getpid());
    pid_t children[2];
    for (int i = 0; i < 2; i++)
        if ((children[i] = fork()) <= 0)
            exit(children[i] < 0 || (i ? second : first)(name));
    int status = 1;
    pid_t ended = wait(&status);
    if (status != 0)
        kill(children[ended == children[0]], SIGTERM);
    return status != 0 || wait(&status) < 0 || status != 0;
}
