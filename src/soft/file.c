/* The memory files behind everything that can be shared with another process. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "soft/soft.h"

int new_file(size_t size) {
    int fd = FD_OPEN(memfd_create("sennet-soft", MFD_CLOEXEC));
    if (fd >= 0 && file_resize(fd, size) != 0)
        fd_close(&fd);
    return fd;
}

void *map_file(int fd, size_t offset, size_t size) {
    int flags = fd < 0 ? MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    return base == MAP_FAILED ? NULL : base;
}

uint64_t inode_of(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

void write_legacy_handle(char bytes[64], uint32_t magic, int fd, CUdevice device, size_t size) {
    struct legacy_handle handle = {magic, getpid(), fd, soft.devices[device].identity, inode_of(fd), size};
    memset(bytes, 0, 64);
    memcpy(bytes, &handle, sizeof handle);
}

CUresult open_legacy_handle(const char bytes[64], uint32_t magic, struct legacy_handle *handle, int *fd) {
    memcpy(handle, bytes, sizeof *handle);
    ONLY_IF(handle->magic == magic, INVALID_VALUE);
    ONLY_IF(handle->process != getpid(), INVALID_CONTEXT);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->process, handle->fd);
    /* The exporter may have reused the descriptor's number, so check what it is before opening it. */
    struct stat status;
    ONLY_IF(stat(path, &status) == 0 && status.st_ino == handle->inode, INVALID_HANDLE);
    ONLY_IF(S_ISREG(status.st_mode) && (uint64_t)status.st_size == handle->size, INVALID_HANDLE);
    *fd = FD_OPEN(open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK));
    ONLY_IF(*fd >= 0 || errno != EMFILE, OPERATING_SYSTEM);
    return inode_of(*fd) == handle->inode ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

struct label {
    uint32_t magic;
    int32_t identity;
};

int new_labelled_file(size_t size, uint32_t magic, CUdevice device) {
    struct label label = {magic, soft.devices[device].identity};
    int fd = new_file(size + sizeof label);
    if (fd >= 0 && pwrite(fd, &label, sizeof label, (off_t)size) != sizeof label)
        fd_close(&fd);
    return fd;
}

CUresult export_file(void *out, int fd, CUmemAllocationHandleType type) {
    ONLY_IF(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, INVALID_VALUE);
    if (soft.machine == MACHINE_WSL)
        return export_anonymously(fd, out);
    *(int *)out = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return *(int *)out >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult import_file(int exported, uint32_t magic, int *fd, size_t *size, CUdevice *device) {
    struct stat status;
    ONLY_IF(fstat(exported, &status) == 0, UNKNOWN);
    if (soft.machine == MACHINE_WSL)
        CHECK(import_anonymous(exported, fd));
    else
        ONLY_IF_GRANTED((*fd = FD_COPY(exported)) >= 0);
    struct label label;
    ONLY_IF(fstat(*fd, &status) == 0 && (size_t)status.st_size > sizeof label, UNKNOWN);
    *size = (size_t)status.st_size - sizeof label;
    ONLY_IF(pread(*fd, &label, sizeof label, (off_t)*size) == sizeof label && label.magic == magic, UNKNOWN);
    return ordinal_of(label.identity, device);
}
