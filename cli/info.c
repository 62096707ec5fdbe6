/* sennet info */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "report.h"

struct machine {
    const char *driver;
    int version, gpu_count;
    sn_device_info *gpus;
};

/* Nothing here starts a context, which would take memory on every GPU. */
static bool describe_machine(struct machine *machine) {
    if (!ok(sn_driver_name(&machine->driver)) || !ok(sn_driver_version(&machine->version)) ||
        !ok(sn_device_count(&machine->gpu_count)))
        return false;
    machine->gpus = calloc((size_t)machine->gpu_count, sizeof *machine->gpus);
    if (!machine->gpus)
        return fail("out of memory");
    for (int i = 0; i < machine->gpu_count; i++) {
        sn_device device;
        machine->gpus[i].struct_size = sizeof *machine->gpus;
        if (!ok(sn_device_get(i, &device)) || !ok(sn_device_describe(device, &machine->gpus[i])))
            return false;
    }
    return true;
}

static void print_text(const struct machine *machine) {
    printf("driver: %s, for CUDA %d.%d%s\n", machine->driver, machine->version / 1000, machine->version % 1000 / 10,
           strcmp(machine->driver, "soft") == 0 ? " (the software device, not a GPU)" : "");
    for (const sn_device_info *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        printf("device %d: %s\n", gpu->ordinal, gpu->name);
        printf("  compute capability %d.%d, %d multiprocessors, %" PRIu64 " MiB\n  ", gpu->compute_major,
               gpu->compute_minor, gpu->multiprocessors, gpu->total_memory >> 20);
        printf("%s%s%s\n", UUID_TEXT(gpu->uuid), *gpu->pci_address ? " at " : "", gpu->pci_address);
    }
}

static void print_json(const struct machine *machine) {
    printf("{\"driver\": \"%s\", \"cuda_version\": \"%d.%d\", \"devices\": [", machine->driver, machine->version / 1000,
           machine->version % 1000 / 10);
    for (const sn_device_info *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        printf("%s{\"ordinal\": %d, \"name\": ", gpu == machine->gpus ? "" : ", ", gpu->ordinal);
        print_json_string(gpu->name);
        printf(", \"uuid\": \"%s\", \"pci_address\": ", UUID_TEXT(gpu->uuid));
        print_json_string(gpu->pci_address);
        printf(", \"compute_capability\": \"%d.%d\", \"multiprocessors\": %d, \"memory\": %" PRIu64 "}",
               gpu->compute_major, gpu->compute_minor, gpu->multiprocessors, gpu->total_memory);
    }
    printf("]}\n");
}

static bool run(const struct request *request) {
    struct machine machine = {0};
    bool succeeded = describe_machine(&machine);
    if (succeeded)
        (request->given & OPTION_JSON ? print_json : print_text)(&machine);
    free(machine.gpus);
    return succeeded;
}

const struct command info_command = {
    .name = "info",
    .synopsis = "[OPTIONS]",
    .summary = "Show the driver and its devices",
    .details = "Where there is no GPU, this shows the software device. SENNET_DRIVER=cuda says why there is none.",
    .arguments = NO_ARGUMENTS,
    .options = OPTION_JSON,
    .run = run,
};
