/* The checkpoints that the benchmarks load, and the private stores that they use. */
#pragma once

#include "bench.h"

/* Word `index` of a checkpoint's data, counting 8 bytes to a word. weights.py has the same formula. */
#define WORD_AT(index) (((uint64_t)(index) + 1) * UINT64_C(0x5851f42d4c957f2d))

/* A safetensors file of bfloat16 tensors. */
struct checkpoint {
    char path[4096];
    size_t count, size; /* of its tensors, and of their data in bytes */
    struct tensor {
        char name[64];
        size_t rows, columns; /* A vector has 0 rows. */
        size_t start, end;    /* in bytes of the data */
    } * tensors;
};

/* Each of these writes a file into the folder. If the benchmark stops early, it deletes the file. */
/* Has 291 tensors in the proportions of Llama 3 8B, and about this many bytes. */
struct checkpoint write_model(const char *folder, double size);
/* The same, without the data. */
struct checkpoint write_model_header(const char *folder, double size);
/* Has `count` tensors of 4 KiB. */
struct checkpoint write_many(const char *folder, size_t count);
void delete_checkpoint(struct checkpoint checkpoint);

/* Stops the benchmark unless the buffer begins and ends as the tensor does in its file. */
void check_tensor(const struct tensor *tensor, sn_buffer buffer);
/* Gives the time that sn_parcel_load takes, and checks what it has loaded. */
double time_load(const struct checkpoint *checkpoint);
/* Loads the checkpoint and puts it as the key's new version. */
void put_checkpoint(sn_store store, const char *key, const struct checkpoint *checkpoint);

/* A server in this process, under a name that no other has, and a client of it. */
struct private_store {
    char name[48];
    sn_store_server server;
    sn_store store;
};
struct private_store open_private_store(void);
void close_private_store(struct private_store private);
