#include "ipc/name.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *default_folder(char out[static NAME_SIZE]) {
    snprintf(out, NAME_SIZE, "/tmp/sennet-%u", geteuid());
    return out;
}

/* Anyone can make a folder in /tmp, so ours might be someone else's trap. */
sn_status make_default_folder(void) {
    const char *folder = default_folder((char[NAME_SIZE]){0});
    struct stat status;
    if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || lstat(folder, &status) != 0)
        return fail_errno("cannot create %s (SENNET_DIR can name another folder)", folder);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return fail(SN_DENIED, "%s is not a folder of this user's alone; remove it, or set SENNET_DIR", folder);
    return SN_OK;
}

const char *address_split(const struct address *address, char folder[static NAME_SIZE]) {
    const char *path = address->socket.sun_path, *last = strrchr(path, '/') + 1;
    snprintf(folder, NAME_SIZE, "%.*s", (int)(last - path), path);
    return last;
}

void explain_slash(const struct address *address) {
    char folder[NAME_SIZE], plain[NAME_SIZE];
    const char *path = address->socket.sun_path;
    if (address->place != AT_PATH)
        return;
    address_split(address, folder);
    if (strcmp(folder, "/") != 0 && access(folder, F_OK) == 0)
        return;
    snprintf(plain, sizeof plain, "%s", path + strspn(path, "/.~"));
    for (char *slash = plain; (slash = strchr(slash, '/'));)
        *slash = slash[1] ? '.' : '\0';
    explain_more("; a name with a slash is the path of a socket, so for a plain name write \"%s\"",
                 *plain ? plain : "camera");
}

static sn_status check_path(const struct address *address, const char *name, size_t length) {
    const char *path = address->socket.sun_path;
    if (length >= NAME_SIZE)
        return fail(SN_LIMIT, "the name is too long for a socket, whose path has at most %d bytes: \"%s...\"",
                    NAME_SIZE - 1, path);
    char first = strrchr(path, '/')[1];
    if (first == '.' || first == '\0')
        return fail(SN_INVALID_ARGUMENT, "the name \"%s\" is not valid: its last part is empty or begins with a dot",
                    name);
    return SN_OK;
}

sn_status name_resolve(const char *name, struct address *out) {
    REQUIRE(name);
    size_t length = strnlen(name, NAME_SIZE);
    if (length == 0)
        return fail(SN_INVALID_ARGUMENT, "the name is empty");
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ')
            return fail(SN_INVALID_ARGUMENT, "the name is not valid: byte %zu is a control character", i);
    const char *chosen = secure_getenv("SENNET_DIR"), *fallback = default_folder((char[NAME_SIZE]){0});
    *out = (struct address){.socket.sun_family = AF_UNIX,
                            .place = memchr(name, '/', length) ? AT_PATH
                                     : chosen && *chosen       ? IN_CHOSEN_FOLDER
                                                               : IN_DEFAULT_FOLDER};
    const char *folder = out->place == AT_PATH ? "" : out->place == IN_CHOSEN_FOLDER ? chosen : fallback;
    int total = snprintf(out->socket.sun_path, NAME_SIZE, "%s%s%.*s", folder, *folder ? "/" : "", (int)length, name);
    sn_status status = check_path(out, name, (size_t)total);
    if (status == SN_INVALID_ARGUMENT)
        explain_slash(out);
    TRY(status);
    return out->place == IN_DEFAULT_FOLDER ? make_default_folder() : SN_OK;
}

sn_status new_socket(int *out) {
    *out = FD_OPEN(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    return *out >= 0 ? SN_OK : fail_errno("cannot create a socket");
}

sn_status name_connect(const struct address *address, int *out) {
    TRY(new_socket(out));
    if (connect(*out, (const struct sockaddr *)&address->socket, sizeof address->socket) == 0)
        return SN_OK;
    fd_close(out);
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN)
        return SN_OK;
    sn_status status = fail_errno("cannot connect to %s", address->socket.sun_path);
    explain_slash(address);
    return status;
}

/* Gives the name's kind, or -1 with errno set if its lock file is missing or cannot be seen. */
static off_t kind_of(const char *folder, const char *name) {
    char lock[NAME_SIZE + NAME_MAX + sizeof LOCK_FILE_NAME];
    struct stat file;
    snprintf(lock, sizeof lock, "%s" LOCK_FILE_NAME, folder, name);
    return lstat(lock, &file) == 0 ? file.st_size : -1;
}

void explain_if_store(const struct address *address) {
    char folder[NAME_SIZE];
    if (kind_of(folder, address_split(address, folder)) == NAME_OF_STORE)
        explain_more("; it is a store, which `sennet store ls` lists");
}

/* Connecting with the wrong type of socket never succeeds, but its error tells whether anyone is listening. */
sn_status check_name_is_for_store(const struct address *address) {
    char folder[NAME_SIZE];
    off_t kind = kind_of(folder, address_split(address, folder));
    if (kind != NAME_OF_CHANNEL && kind != NAME_OF_LISTENER)
        return SN_OK;
    CLOSED int probe = FD_OPEN(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (probe < 0)
        return fail_errno("cannot create a socket");
    if (connect(probe, (const struct sockaddr *)&address->socket, sizeof address->socket) == 0 || errno != EPROTOTYPE)
        return SN_OK;
    return fail(SN_IN_USE, "%s is a %s, not a store; use another name", address->socket.sun_path,
                kind == NAME_OF_CHANNEL ? "channel" : "listener");
}

static sn_status list_if_of_kind(enum name_kind wanted, const char *folder, const char *name,
                                 void (*found)(const char *, void *), void *argument) {
    off_t kind = kind_of(folder, name);
    if (kind < 0 && errno != ENOENT && errno != ENAMETOOLONG)
        return fail_errno("cannot look at the lock file of %s%s", folder, name);
    if (kind == wanted)
        found(name, argument);
    return SN_OK;
}

sn_status list_names(enum name_kind kind, void (*found)(const char *name, void *argument), void *argument) {
    struct address any;
    char folder[NAME_SIZE];
    TRY(name_resolve("x", &any));
    address_split(&any, folder);
    FREED struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0 && errno != ENOENT)
        return fail_errno("cannot read the folder %s", folder);
    sn_status status = SN_OK;
    for (int i = 0; i < count; i++) {
        status = status ? status : list_if_of_kind(kind, folder, entries[i]->d_name, found, argument);
        free(entries[i]);
    }
    return status;
}
