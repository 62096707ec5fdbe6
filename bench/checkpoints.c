#include "checkpoints.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

enum { WRITERS = 16 };
#define NAME(of, ...) snprintf((of)->name, sizeof(of)->name, __VA_ARGS__)

static char *written[32];
static size_t written_count;

static void delete_written(void) {
    while (written_count > 0)
        unlink(written[--written_count]);
}

/* A file in /dev/shm would otherwise keep its gigabytes of memory after Ctrl-C. */
static void delete_and_die(int number) {
    delete_written();
    signal(number, SIG_DFL);
    raise(number);
}

static int create_file(const char *path, size_t size) {
    if (written_count == 0) {
        atexit(delete_written);
        signal(SIGINT, delete_and_die);
        signal(SIGTERM, delete_and_die);
    }
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    expect(fd >= 0 && written_count < COUNT_OF(written) && (written[written_count++] = strdup(path)), path);
    struct statvfs disk;
    expect(fstatvfs(fd, &disk) == 0 && ftruncate(fd, (off_t)size) == 0, path);
    if (disk.f_bavail * disk.f_frsize < size) {
        fprintf(stderr, "bench: there is no room for the %zu bytes of %s; set WEIGHTS_GB to less\n", size, path);
        exit(1);
    }
    return fd;
}

static struct checkpoint begin_checkpoint(const char *folder, size_t count) {
    struct checkpoint checkpoint = {.tensors = calloc(count, sizeof(struct tensor))};
    expect(checkpoint.tensors, "allocating");
    snprintf(checkpoint.path, sizeof checkpoint.path, "%s/sennet-bench-%d-%zu.safetensors", folder, getpid(),
             written_count);
    return checkpoint;
}

/* The caller gives the tensor its name. */
static struct tensor *add_tensor(struct checkpoint *checkpoint, size_t rows, size_t columns) {
    struct tensor *tensor = &checkpoint->tensors[checkpoint->count++];
    *tensor = (struct tensor){"", rows, columns, checkpoint->size};
    tensor->end = checkpoint->size += 2 * (rows ? rows : 1) * columns;
    return tensor;
}

static char *make_header(const struct checkpoint *checkpoint, size_t *size) {
    char *text = NULL;
    FILE *header = open_memstream(&text, size);
    expect(header, "allocating");
    for (const struct tensor *tensor = checkpoint->tensors; tensor < checkpoint->tensors + checkpoint->count;
         tensor++) {
        fprintf(header, "%c\"%s\":{\"dtype\":\"BF16\",\"shape\":[", tensor->start ? ',' : '{', tensor->name);
        if (tensor->rows)
            fprintf(header, "%zu,", tensor->rows);
        fprintf(header, "%zu],\"data_offsets\":[%zu,%zu]}", tensor->columns, tensor->start, tensor->end);
    }
    fprintf(header, "}%*s", (int)(7 - ftell(header) % 8), ""); /* The safetensors package pads it to 8 bytes too. */
    expect(fclose(header) == 0, "allocating");
    return text;
}

struct share {
    pthread_t thread;
    uint64_t *words;
    size_t first, end;
};

static void *write_share(void *argument) {
    const struct share *share = argument;
    for (size_t i = share->first; i < share->end; i++)
        share->words[i] = WORD_AT(i);
    return NULL;
}

/* The file is mapped, because write() would lock it against the other threads. */
static void write_checkpoint(const struct checkpoint *checkpoint) {
    size_t header_size, count = checkpoint->size / 8;
    char *header = make_header(checkpoint, &header_size);
    size_t size = 8 + header_size + checkpoint->size;
    int fd = create_file(checkpoint->path, size);
    uint64_t *file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    expect(file != MAP_FAILED, checkpoint->path);
    file[0] = header_size;
    memcpy(file + 1, header, header_size);
    struct share shares[WRITERS];
    for (size_t i = 0; i < WRITERS; i++) {
        shares[i] = (struct share){0, file + 1 + header_size / 8, count * i / WRITERS, count * (i + 1) / WRITERS};
        expect(pthread_create(&shares[i].thread, NULL, write_share, &shares[i]) == 0, "starting a thread");
    }
    for (size_t i = 0; i < WRITERS; i++)
        pthread_join(shares[i].thread, NULL);
    expect(munmap(file, size) == 0 && fsync(fd) == 0 && close(fd) == 0, checkpoint->path);
    free(header);
}

static struct checkpoint plan_model(const char *folder, double size) {
    enum { LAYERS = 32 };
    size_t width = 16;
    while (2 * 478.625 * (double)(width * width) < size) /* It has 478.625 times width squared parameters. */
        width += 16;
    size_t narrow = width / 4, wide = width * 7 / 2, vocabulary = width * 501 / 16;
    const struct tensor layer[] = {
        {"input_layernorm", 0, width},       {"self_attn.q_proj", width, width}, {"self_attn.k_proj", narrow, width},
        {"self_attn.v_proj", narrow, width}, {"self_attn.o_proj", width, width}, {"post_attention_layernorm", 0, width},
        {"mlp.gate_proj", wide, width},      {"mlp.up_proj", wide, width},       {"mlp.down_proj", width, wide}};
    struct checkpoint model = begin_checkpoint(folder, LAYERS * COUNT_OF(layer) + 3);
    NAME(add_tensor(&model, vocabulary, width), "model.embed_tokens.weight");
    for (int i = 0; i < LAYERS; i++)
        for (const struct tensor *part = layer; part < layer + COUNT_OF(layer); part++)
            NAME(add_tensor(&model, part->rows, part->columns), "model.layers.%d.%.30s.weight", i, part->name);
    NAME(add_tensor(&model, 0, width), "model.norm.weight");
    NAME(add_tensor(&model, vocabulary, width), "lm_head.weight");
    return model;
}

struct checkpoint write_model(const char *folder, double size) {
    struct checkpoint model = plan_model(folder, size);
    write_checkpoint(&model);
    return model;
}

struct checkpoint write_model_header(const char *folder, double size) {
    struct checkpoint model = plan_model(folder, size);
    model.size = 0;
    write_checkpoint(&model);
    return model;
}

struct checkpoint write_many(const char *folder, size_t count) {
    struct checkpoint many = begin_checkpoint(folder, count);
    for (size_t i = 0; i < count; i++)
        NAME(add_tensor(&many, 32, 64), "model.experts.%zu.weight", i);
    write_checkpoint(&many);
    return many;
}

void delete_checkpoint(struct checkpoint checkpoint) {
    unlink(checkpoint.path);
    free(checkpoint.tensors);
}

void check_tensor(const struct tensor *tensor, sn_buffer buffer) {
    for (int side = 0; side < 2; side++) {
        size_t at = side ? tensor->end - 8 : tensor->start;
        SN_SCOPED sn_buffer slice = {0};
        uint64_t word;
        check(sn_buffer_slice(buffer, at - tensor->start, 8, &slice));
        check(sn_buffer_download(&word, slice, 8, stream));
        expect(word == WORD_AT(at / 8), "checking a tensor");
    }
}

double time_load(const struct checkpoint *checkpoint) {
    sn_parcel parcel;
    double start = now_us();
    check(sn_parcel_load(device, checkpoint->path, NULL, &parcel));
    double time = now_us() - start;
    for (size_t i = 0; i < checkpoint->count; i += 1 + checkpoint->count / 300) {
        SN_SCOPED sn_buffer buffer = {0};
        check(sn_parcel_get_buffer(parcel, checkpoint->tensors[i].name, NULL, &buffer));
        check_tensor(&checkpoint->tensors[i], buffer);
    }
    sn_release(parcel);
    check(sn_device_trim(device));
    return time;
}

void put_checkpoint(sn_store store, const char *key, const struct checkpoint *checkpoint) {
    sn_parcel parcel;
    check(sn_parcel_load(device, checkpoint->path, NULL, &parcel));
    check(sn_store_put(store, key, parcel, &(sn_put_options){sizeof(sn_put_options), .in_place = true}, PATIENCE_MS,
                       NULL));
    sn_release(parcel);
    check(sn_device_trim(device));
}

struct private_store open_private_store(void) {
    static int count;
    struct private_store private;
    snprintf(private.name, sizeof private.name, "bench-store-%d-%d", getpid(), count++);
    check(sn_store_server_create(private.name, NULL, &private.server));
    check(sn_store_open(private.name, PATIENCE_MS, &private.store));
    return private;
}

void close_private_store(struct private_store private) {
    sn_release(private.store);
    sn_release(private.server);
}
