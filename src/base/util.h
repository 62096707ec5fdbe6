/* Small tools that every layer uses: scope guards and lists. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__(*(array))))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
/* Keeps the paths that lead to a function out of the way of those that do not. */
#define RARE __attribute__((cold))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
/* Declares a nameless variable whose address goes to `undo` when the scope ends. */
#define GUARD(type, undo) __attribute__((cleanup(undo), unused)) type PASTE(guard_, __COUNTER__)

static inline pthread_mutex_t *lock_now(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}
static inline void unlock_at_exit(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}
/* Holds a mutex to the end of the scope. */
#define LOCK(mutex) GUARD(pthread_mutex_t *, unlock_at_exit) = lock_now(mutex)

/* Never queues behind a waiting writer, so a thread may hold several in any order, or one twice. */
static inline void read_lock(pthread_rwlock_t *lock) {
    while (pthread_rwlock_tryrdlock(lock) != 0)
        sched_yield();
}

static inline pthread_rwlock_t *write_lock_now(pthread_rwlock_t *lock) {
    pthread_rwlock_wrlock(lock);
    return lock;
}
static inline void write_unlock_at_exit(pthread_rwlock_t **lock) {
    pthread_rwlock_unlock(*lock);
}
#define WRITE_LOCK(lock) GUARD(pthread_rwlock_t *, write_unlock_at_exit) = write_lock_now(lock)

static inline void free_at_exit(void *variable) {
    free(*(void **)variable);
}
/* Frees a pointer variable at the end of the scope. */
#define FREED __attribute__((cleanup(free_at_exit)))

static inline void *take_pointer(void *variable) {
    void *pointer = *(void **)variable;
    *(void **)variable = NULL;
    return pointer;
}
/* Moves a pointer out of a variable, so that its guard leaves it alone. */
#define TAKE(variable) ((__typeof__(variable))take_pointer(&(variable)))

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline unsigned or_one(unsigned extent) {
    return extent ? extent : 1;
}

/* Whether [offset, offset + size) lies within `whole` bytes. It cannot overflow. */
static inline bool fits(uint64_t offset, uint64_t size, uint64_t whole) {
    return offset <= whole && size <= whole - offset;
}

/* Gives 0 when the result would overflow. */
static inline size_t round_up(size_t size, size_t step) {
    return size > SIZE_MAX - (step - 1) ? 0 : (size + step - 1) / step * step;
}

/* A list is a pointer to its first link, and null when empty. */
struct link {
    struct link *next, **back;
};

static inline void link_add(struct link **list, struct link *link) {
    *link = (struct link){*list, list};
    if (*list)
        (*list)->back = &link->next;
    *list = link;
}

/* Does nothing to a link that is zeroed or already removed. */
static inline void link_remove(struct link *link) {
    if (link->back)
        *link->back = link->next;
    if (link->next)
        link->next->back = link->back;
    *link = (struct link){0};
}

static inline void link_move(struct link **list, struct link *link) {
    link_remove(link);
    link_add(list, link);
}

static inline void *link_owner(struct link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* Visits each `struct kind` in a list, through its member `link`. The body may remove and free the current one. */
#define EACH(kind, name, list) EACH_THROUGH(link, kind, name, list)
#define EACH_THROUGH(member, kind, name, list)                                                        \
    for (struct kind *name = link_owner(list, offsetof(struct kind, member)), *after_##name;          \
         name && (after_##name = link_owner(name->member.next, offsetof(struct kind, member)), true); \
         name = after_##name)
