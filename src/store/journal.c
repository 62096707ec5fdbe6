#include "store/journal.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/protocol.h"

#define MAGIC "SNJOURNL"
enum { FORMAT = 1, BEING_MADE = 1, SLACK = 64 << 10 };

struct file_header {
    char magic[8];
    uint32_t format, spare;
    uint64_t counter;
};

/* Only the first `key_size` bytes of the key are in the file. */
struct file_record {
    uint32_t checksum; /* of all that follows it */
    uint16_t key_size, flags;
    uint64_t version;
    char key[SN_STORE_MAX_KEY_SIZE + 1];
};
enum { RECORD_HEAD_SIZE = offsetof(struct file_record, key) };

/* FNV-1a. */
static uint32_t checksum_of(const struct file_record *record) {
    uint32_t sum = 0x811c9dc5;
    for (size_t i = sizeof record->checksum; i < RECORD_HEAD_SIZE + (size_t)record->key_size; i++)
        sum = (sum ^ ((const unsigned char *)record)[i]) * 0x01000193;
    return sum;
}

/* Gives the end of what it wrote. */
static char *encode(struct note note, char *out) {
    struct file_record record;
    record.key_size = (uint16_t)(stpcpy(record.key, note.key) - record.key);
    record.flags = note.is_being_made ? BEING_MADE : 0;
    record.version = note.version;
    record.checksum = checksum_of(&record);
    return mempcpy(out, &record, RECORD_HEAD_SIZE + (size_t)record.key_size);
}

enum reading { WHOLE_RECORD, END_OF_JOURNAL, DAMAGED };

/* A kill can cut the last record short, and then its change was never answered. No kill leaves a wrong checksum. */
static enum reading decode(const char **at, const char *end, struct file_record *record) {
    if (end - *at < RECORD_HEAD_SIZE)
        return END_OF_JOURNAL;
    memcpy(record, *at, RECORD_HEAD_SIZE);
    if (record->key_size == 0 || record->key_size > SN_STORE_MAX_KEY_SIZE || record->version >= VERSION_LIMIT)
        return DAMAGED;
    if (end - *at < RECORD_HEAD_SIZE + record->key_size)
        return END_OF_JOURNAL;
    *(char *)mempcpy(record->key, *at + RECORD_HEAD_SIZE, record->key_size) = '\0';
    *at += RECORD_HEAD_SIZE + record->key_size;
    return record->checksum == checksum_of(record) && *record->key ? WHOLE_RECORD : DAMAGED;
}

static bool is_damaged(const char *at, const char *end) {
    struct file_record record;
    enum reading reading;
    while ((reading = decode(&at, end, &record)) == WHOLE_RECORD) {
    }
    return reading == DAMAGED;
}

/* Leaves `*bytes` null if there is no journal to believe. */
static sn_status read_file(const struct journal *journal, char **bytes, size_t *size) {
    CLOSED int fd = FD_OPEN(open(journal->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (fd < 0 && (errno == ENOENT || errno == EACCES || errno == ELOOP))
        return SN_OK;
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0)
        return fail_errno("cannot open the journal %s", journal->path);
    bool is_trusted = file.st_uid == geteuid() || (journal->access.allow_group && file.st_gid == journal->access.group);
    if (!is_trusted || !S_ISREG(file.st_mode) || (size_t)file.st_size < sizeof(struct file_header))
        return SN_OK;
    if (!(*bytes = malloc((size_t)file.st_size)))
        return fail_no_memory();
    ssize_t count;
    while ((count = read(fd, *bytes + *size, (size_t)file.st_size - *size)) > 0)
        *size += (size_t)count;
    return count == 0 ? SN_OK : fail_errno("cannot read the journal %s", journal->path);
}

sn_status journal_open(struct journal *journal, const struct owned_name *name,
                       sn_status (*found)(void *argument, struct note note), void *argument, uint64_t *counter) {
    size_t path_size = strlen(name->folder_path) + strlen(name->socket_name) + sizeof "..journal.new";
    if (!(journal->path = malloc(2 * path_size)))
        return fail_no_memory();
    journal->draft_path = journal->path + path_size;
    sprintf(journal->path, "%s.%s.journal", name->folder_path, name->socket_name);
    sprintf(journal->draft_path, "%s.%s.journal.new", name->folder_path, name->socket_name);
    journal->access = name->access;

    FREED char *bytes = NULL;
    size_t size = 0;
    TRY(read_file(journal, &bytes, &size));
    struct file_header header;
    if (size < sizeof header || memcmp(memcpy(&header, bytes, sizeof header), MAGIC, sizeof header.magic) != 0)
        return SN_OK;
    if (header.format > FORMAT)
        return fail(SN_UNSUPPORTED,
                    "the journal %s has format version %u, and this sennet reads %d; update, or remove it",
                    journal->path, header.format, FORMAT);
    const char *at = bytes + sizeof header, *end = bytes + size;
    if (header.counter >= VERSION_LIMIT || is_damaged(at, end))
        return SN_OK;
    *counter = header.counter;
    for (struct file_record record; decode(&at, end, &record) == WHOLE_RECORD;) {
        *counter = record.version > *counter ? record.version : *counter;
        TRY(found(argument, (struct note){record.key, record.version, record.flags & BEING_MADE}));
    }
    return SN_OK;
}

bool journal_is_in_place(const struct journal *journal) {
    struct stat there;
    return journal->fd >= 0 && !file_has_gone(AT_FDCWD, journal->path, &journal->file) &&
           fstat(journal->fd, &there) == 0 && (size_t)there.st_size == journal->size;
}

void journal_close(struct journal *journal, bool removes_file) {
    if (removes_file && journal_is_in_place(journal))
        unlink(journal->path);
    fd_close(&journal->fd);
    free(TAKE(journal->path));
}

bool journal_is_long(const struct journal *journal) {
    return journal->size > 2 * journal->rewritten_size + SLACK;
}

/* Writing past `ulimit -f` would raise SIGXFSZ, so that is checked first. */
static bool write_at(int fd, size_t offset, const char *bytes, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, bytes + done, size - done, (off_t)(offset + done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

sn_status journal_append(struct journal *journal, struct note note) {
    char bytes[sizeof(struct file_record)];
    size_t size = (size_t)(encode(note, bytes) - bytes);
    if (write_at(journal->fd, journal->size, bytes, size)) {
        journal->size += size;
        return SN_OK;
    }
    sn_status status = fail_errno("the server cannot write its journal %s", journal->path);
    if (file_resize(journal->fd, journal->size) != 0)
        fd_close(&journal->fd);
    return status;
}

static sn_status replace_file(struct journal *journal, const char *bytes, size_t size) {
    unlink(journal->draft_path);
    CLOSED int fd = FD_OPEN(open(journal->draft_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    struct access access = journal->access;
    struct stat file;
    if (fd < 0 || (access.allow_group && fchown(fd, (uid_t)-1, access.group) != 0) ||
        fchmod(fd, access.allow_group ? 0660 : 0600) != 0 || !write_at(fd, 0, bytes, size) || fstat(fd, &file) != 0 ||
        rename(journal->draft_path, journal->path) != 0) {
        sn_status status = fail_errno("the server cannot write its journal %s", journal->path);
        unlink(journal->draft_path);
        return status;
    }
    fd_close(&journal->fd);
    journal->fd = fd_take(&fd);
    journal->file = file;
    journal->size = size;
    return SN_OK;
}

sn_status journal_rewrite(struct journal *journal, uint64_t counter, const struct note *notes, size_t count) {
    struct file_header header = {.format = FORMAT, .counter = counter};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    size_t size = sizeof header;
    for (size_t i = 0; i < count; i++)
        size += RECORD_HEAD_SIZE + strlen(notes[i].key);
    FREED char *bytes = malloc(size);
    if (!bytes)
        return fail_no_memory();
    char *at = mempcpy(bytes, &header, sizeof header);
    for (size_t i = 0; i < count; i++)
        at = encode(notes[i], at);
    sn_status status = replace_file(journal, bytes, size);
    journal->rewritten_size = journal->size; /* After a failure too, so that not every change tries again. */
    return status;
}
