/* A model's weights: from a file, from a store and from parked, to PyTorch tensors on the GPU. And the same tensors in
 * a region that sleeps and wakes.
 *
 * Each side is a process of weights.py. They all start together, since that is slow, and are then timed one by one. */
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/vfs.h>

#include "checkpoints.h"

enum { LOAD_ROUNDS = 3, WAKE_ROUNDS = 2, COLD_ROUNDS = 2, WORKERS = 8 };
#define KEY "model"

struct player {
    const char *role, *peer; /* `peer` is null for sennet */
    int socket;              /* -1 once it has been left out */
    pid_t process;
    double times[1 + LOAD_ROUNDS]; /* of its first round, and of those after it */
};

/* The first loader is sennet. */
static struct player loaders[] = {{"load"},
                                  {"fastsafetensors", "fastsafetensors"},
                                  {"instanttensor", "InstantTensor"},
                                  {"safetensors", "safetensors"},
                                  {"safetensors_all_cores", "safetensors on every core"}},
                     savers[] = {{"saver", "torch_memory_saver"},
                                 {"saver_retaining", "torch_memory_saver that retains its host copy"}},
                     sleeper = {"region"}, workers[WORKERS];
static struct player updaters[] = {{"trainer"}, {"worker"}}; /* These two run update.py. */
#define EACH(name, table) for (struct player * (name) = (table); (name) < (table) + COUNT_OF(table); (name)++)

static struct checkpoint model;
static struct private_store private;

static void start(struct player *player) {
    bool updates = player == &updaters[0] || player == &updaters[1];
    char *script = updates ? SOURCE "/bench/update.py" : SOURCE "/bench/weights.py";
    char *arguments[] = {script, (char *)player->role, model.path, private.name, NULL};
    player->socket = spawn_python(arguments, &player->process);
}

static void stop(struct player *player) {
    if (player->socket >= 0) {
        close(player->socket);
        kill(player->process, SIGKILL);
        waitpid(player->process, NULL, 0);
    }
    player->socket = -1;
}

static void order(struct player *player, const char *command) {
    if (player->socket >= 0)
        send(player->socket, command, strlen(command), MSG_NOSIGNAL);
}

/* Gives the microseconds that a command took, or 0. A peer that fails is left out, and sennet stops the benchmark. */
static double await_answer(struct player *player) {
    if (player->socket < 0)
        return 0;
    char answer[1024] = "";
    bool is_ready = poll(&(struct pollfd){player->socket, POLLIN}, 1, (on_gpu ? 1 : 10) * PATIENCE_MS) > 0;
    bool has_answered = is_ready && read(player->socket, answer, sizeof answer - 1) > 0;
    char *end;
    double time = strtod(answer, &end);
    if (has_answered && *end == '\0')
        return time;
    const char *reason = has_answered ? answer : is_ready ? "its process died" : "it hung";
    if (!player->peer) {
        fprintf(stderr, "bench: sennet's \"%s\" failed: %s\n", player->role, reason);
        exit(1);
    }
    printf("%s is left out: %s\n", player->peer, reason);
    memset(player->times, 0, sizeof player->times);
    stop(player);
    return 0;
}

static double ask(struct player *player, const char *command) {
    order(player, command);
    return await_answer(player);
}

/* Rows for the first round and for the later ones, against one peer. */
struct rows {
    struct row first, again;
};

static struct rows rows_of(struct player *ours, struct player *theirs, size_t later_rounds) {
    return (struct rows){
        {"", theirs->peer, spread_of(ours->times, 1), spread_of(theirs->times, 1)},
        {"", theirs->peer, spread_of(ours->times + 1, later_rounds), spread_of(theirs->times + 1, later_rounds)}};
}

static void keep_faster(struct row *best, struct row row) {
    if (best->theirs.median == 0 || (row.theirs.median > 0 && row.theirs.median < best->theirs.median))
        *best = row;
}

/* Reports each peer, and gives the rows of the fastest. */
static struct rows report_peers(const char *job, struct player *ours, struct player *peers, size_t count,
                                size_t later_rounds) {
    struct rows best = {0};
    for (struct player *peer = peers; peer < peers + count; peer++) {
        struct rows rows = rows_of(ours, peer, later_rounds);
        keep_faster(&best.first, rows.first);
        keep_faster(&best.again, rows.again);
        for (int again = 0; again < 2 && rows.first.theirs.median > 0; again++) {
            char name[sizeof rows.first.name];
            snprintf(name, sizeof name, "%s%s_%s", job, again ? "" : "_first", peer->role);
            report_as(name, again ? rows.again : rows.first, 0);
        }
    }
    return best;
}

static struct spread time_link(sn_buffer pinned) {
    sn_buffer target;
    double times[1 + LOAD_ROUNDS];
    check(sn_buffer_create(device, SN_MEMORY_SHARED, model.size, &target));
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        double start = now_us();
        check(sn_buffer_copy(target, pinned, stream));
        check(sn_stream_synchronize(stream, SN_FOREVER));
        times[i] = now_us() - start;
    }
    sn_release(target);
    check(sn_device_trim(device));
    return spread_of(times + 1, LOAD_ROUNDS);
}

/* Gives the row of the fastest peer. */
static struct row compare_loaders(sn_buffer pinned) {
    for (size_t round = 0; round <= LOAD_ROUNDS; round++)
        EACH(loader, loaders) {
            loader->times[round] = ask(loader, "run");
            ask(loader, "drop");
        }
    EACH(loader, loaders)
        stop(loader);
    struct rows best = report_peers("load", loaders, loaders + 1, COUNT_OF(loaders) - 1, LOAD_ROUNDS);
    report_as("load_first", best.first, 0);
    report_as("load", best.again, 0.85);
    report((struct row){"load_link", "one pinned upload", best.again.ours, time_link(pinned)}, 1.20);
    return best.again;
}

static double free_bytes(void) {
    size_t size;
    check(sn_device_memory(device, &size, &(size_t){0}));
    return (double)size;
}

static sn_store_stats totals(void) {
    sn_store_stats stats = {.struct_size = sizeof stats};
    check(sn_store_observe(private.store, PATIENCE_MS, &stats));
    return stats;
}

/* Each worker gets the model for the first time, and keeps it. Then one of them gets it again. */
static void compare_attaching(struct row loader) {
    double times[WORKERS], before = free_bytes();
    put_checkpoint(private.store, KEY, &model);
    for (size_t i = 0; i < WORKERS; i++)
        times[i] = ask(&workers[i], "run");
    double taken = on_gpu ? before - free_bytes() : (double)totals().device_bytes;
    report((struct row){"attach", loader.peer, spread_of(times, WORKERS), loader.theirs}, 0.03);
    EACH(worker, workers)
        ask(worker, "drop");
    for (size_t i = 0; i < LOAD_ROUNDS; i++) {
        times[i] = ask(workers, "run");
        ask(workers, "drop");
    }
    report((struct row){"attach_again", loader.peer, spread_of(times, LOAD_ROUNDS), loader.theirs}, 0);
    printf("%d workers that hold the model take %.3f GB%s, which is %.3f copies.\n", WORKERS, taken / 1e9,
           on_gpu ? " of the GPU" : " by the store's count", taken / (double)model.size);
}

/* The attachment is the old version's last holder, so each update also frees that. */
static void time_updates(void) {
    const struct tensor *last = &model.tensors[model.count - 1];
    SN_SCOPED sn_attached attachment = {0};
    SN_SCOPED sn_buffer buffer = {0};
    double times[LOAD_ROUNDS];
    check(sn_store_attach(private.store, KEY, device, PATIENCE_MS, &attachment));
    check(sn_attached_get_tensor(attachment, last->name, &buffer, NULL));
    for (size_t i = 0; i < LOAD_ROUNDS; i++) {
        put_checkpoint(private.store, KEY, &model);
        double start = now_us();
        check(sn_attached_update(attachment, PATIENCE_MS, NULL));
        times[i] = now_us() - start;
        check_tensor(last, buffer);
    }
    report((struct row){"update_from_c", NULL, spread_of(times, LOAD_ROUNDS)}, 0);
}

/* The first round sets the worker's model up. */
static struct spread time_way(const char *way) {
    double times[1 + LOAD_ROUNDS];
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        ask(&updaters[0], way);
        times[i] = ask(&updaters[1], way);
    }
    return spread_of(times + 1, LOAD_ROUNDS);
}

static void compare_updating(void) {
    static const char *const ways[] = {"copy", "assign", "flat"}, *const peer = "torch.multiprocessing";
    struct spread ours = time_way("attach");
    check(sn_store_remove(private.store, "module", PATIENCE_MS));
    EACH(updater, updaters)
        updater->peer = peer;
    struct row best = {0};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct row row = {"", peer, ours, time_way(ways[i])};
        snprintf(row.name, sizeof row.name, "update_%s", ways[i]);
        report(row, 0);
        keep_faster(&best, row);
    }
    report_as("update", best, 0.25);
    report((struct row){"update_mapped", "load_state_dict alone", ours, time_way("mapped")}, 0);
}

/* All three go to sleep together, which is slow and not timed. sennet wakes last, since it frees its host copy in the
 * background, and that would slow a peer. */
static void compare_waking(void) {
    struct player *ours = workers;
    for (size_t round = 0; round < WAKE_ROUNDS; round++) {
        EACH(saver, savers)
            order(saver, "drop");
        ask(ours, "drop");
        check(sn_store_park(private.store, KEY, PATIENCE_MS));
        check(sn_device_trim(device));
        EACH(saver, savers)
            await_answer(saver);
        for (double start = now_us(); totals().device_bytes > 0; usleep(1000))
            expect(now_us() - start < PATIENCE_MS * 1e3, "parking");
        EACH(saver, savers)
            saver->times[round] = ask(saver, "run");
        ours->times[round] = ask(ours, "run");
    }
    struct rows best = report_peers("unpark", ours, savers, COUNT_OF(savers), WAKE_ROUNDS - 1);
    report_as("unpark_first", best.first, 0);
    report_as("unpark", best.again, 0.30);
}

static void drop_from_cache(const struct checkpoint *file) {
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    expect(fd >= 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0 && close(fd) == 0, file->path);
}

static double time_read(const struct checkpoint *file) {
    static char chunk[4 * MiB];
    size_t total = 0;
    double start = now_us();
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) > 0;)
        total += (size_t)size;
    double time = now_us() - start;
    expect(total > file->size && close(fd) == 0, file->path);
    return time;
}

static void compare_cold(const struct checkpoint *file) {
    struct statfs disk;
    if (statfs(file->path, &disk) != 0 || disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC) {
        printf("The cold file is left out, since the build folder is not on a disk.\n");
        return;
    }
    double ours[COLD_ROUNDS], theirs[COLD_ROUNDS];
    for (size_t turn = 0; turn < 2 * (size_t)COLD_ROUNDS; turn++) {
        drop_from_cache(file);
        if ((turn + turn / 2) % 2) /* They take turns at going first. */
            ours[turn / 2] = time_load(file);
        else
            theirs[turn / 2] = time_read(file);
    }
    report((struct row){"load_cold", "a sequential read", spread_of(ours, COLD_ROUNDS), spread_of(theirs, COLD_ROUNDS)},
           0);
}

static void each_player(void (*act)(struct player *)) {
    EACH(loader, loaders)
        act(loader);
    EACH(saver, savers)
        act(saver);
    EACH(worker, workers)
        act(worker);
    EACH(updater, updaters)
        act(updater);
}

static void stop_all(void) {
    each_player(stop);
}

static void await_start(struct player *player) {
    await_answer(player);
}

static void compare_in_python(void) {
    sn_buffer pinned;
    check(sn_buffer_create(device, SN_MEMORY_PINNED, model.size, &pinned));
    each_player(await_start);
    struct row loader = compare_loaders(pinned);
    sn_release(pinned);
    check(sn_device_trim(device));
    compare_attaching(loader);
    compare_waking();
    EACH(saver, savers)
        stop(saver);
    compare_updating();
    stop_all();
}

static double chosen_size(void) {
    const char *text = getenv("WEIGHTS_GB");
    char *end = NULL;
    double gigabytes = text ? strtod(text, &end) : on_gpu ? 8 : 0.25;
    expect((!text || *end == '\0') && gigabytes > 0 && gigabytes < 1e4, "reading WEIGHTS_GB as a number, such as 0.5,");
    return gigabytes * 1e9;
}

void bench_weights(void) {
    double size = chosen_size();
    bool has_python = install_python() && python_has("torch");
    if (!has_python)
        printf("Loading, attaching, unparking and updating are left out, since they need Python with PyTorch.\n");
    model = write_model("/dev/shm", size);
    printf("The model has %.2f GB in %zu tensors.\n", (double)model.size / 1e9, model.count);
    private = open_private_store();
    EACH(worker, workers)
        worker->role = "get";
    if (has_python) {
        each_player(start);
        atexit(stop_all);
    }
    struct checkpoint cold = write_model(BUILT "/bench", size / 4);
    /* The first read of a new file can take twice as long, which must not fall on the side that goes first. */
    for (int i = 0; i < 2; i++)
        time_read(&model);
    if (has_python)
        compare_in_python();
    put_checkpoint(private.store, KEY, &model);
    time_updates();
    check(sn_store_remove(private.store, KEY, PATIENCE_MS));
    close_private_store(private);
    compare_cold(&cold);
    delete_checkpoint(cold);
    delete_checkpoint(model);
}

static void stop_sleepers(void) {
    stop(&sleeper);
    stop(savers);
}

/* Times a wake and the sleep after it. */
static struct spread time_cycles(struct player *player, size_t rounds) {
    double times[LOAD_ROUNDS];
    for (size_t i = 0; i < rounds; i++) {
        double waking = ask(player, "run"), sleeping = ask(player, "sleep");
        times[i] = sleeping > 0 ? waking + sleeping : 0;
    }
    return spread_of(times, rounds);
}

void bench_sleep(void) {
    if (!on_gpu || !install_python() || !python_has("torch")) {
        printf("Sleeping is left out, since it needs a GPU, and Python with PyTorch.\n");
        return;
    }
    struct player *saver = &savers[0];
    model = write_model_header("/dev/shm", chosen_size());
    start(&sleeper);
    start(saver);
    atexit(stop_sleepers);
    await_start(&sleeper);
    await_start(saver);
    double our_first = ask(&sleeper, "sleep");
    struct spread ours = time_cycles(&sleeper, LOAD_ROUNDS);
    double their_first = ask(saver, "sleep");
    struct spread theirs = time_cycles(saver, 1);
    ask(saver, "retain");
    struct spread retaining = time_cycles(saver, LOAD_ROUNDS);
    ask(&sleeper, "run"); /* These check what the last sleeps kept. */
    ask(saver, "run");
    stop_sleepers();
    report((struct row){"sleep_first", saver->peer, spread_of(&our_first, 1), spread_of(&their_first, 1)}, 0.80);
    report((struct row){"sleep_wake", saver->peer, ours, theirs}, 0.15);
    report((struct row){"sleep_wake_retaining", savers[1].peer, ours, retaining}, 0);
    delete_checkpoint(model);
}
