/* The journal: a file beside a store's socket that tells the next server which version of each key is current.
 *
 * It has to outlast a process, but not the machine, since the memory that it describes does not. So it is never synced.
 * docs/formats.md has its layout. */
#pragma once

#include "ipc/owned_name.h"

/* What the journal knows of one key. A later note about a key replaces an earlier one. */
struct note {
    const char *key;
    uint64_t version; /* 0 if it has none */
    bool is_being_made;
};

struct journal {
    char *path, *draft_path;
    struct access access;
    int fd; /* -1 until the first rewrite, and after a failure that it could not undo */
    struct stat file;
    size_t size, rewritten_size;
};

/* Finds the name's journal, and passes its notes to `found`, oldest first. A journal that is missing, damaged or a
 * stranger's has none. `*counter` gets the highest version that was ever given out, or 0. */
sn_status journal_open(struct journal *journal, const struct owned_name *name,
                       sn_status (*found)(void *argument, struct note note), void *argument, uint64_t *counter);
void journal_close(struct journal *journal, bool removes_file);

/* Whether a note that is appended now would reach the next server. If not, rewrite the journal. */
bool journal_is_in_place(const struct journal *journal);
/* Whether so much has been appended that a rewrite is worth its time. */
bool journal_is_long(const struct journal *journal);

/* On failure, the journal is as it was. */
sn_status journal_append(struct journal *journal, struct note note);

/* Replaces the file in one step. On failure, the old one stays. */
sn_status journal_rewrite(struct journal *journal, uint64_t counter, const struct note *notes, size_t count);
