/* A strided block is downloaded as it lies, holes included, and is put in order on the host. The largest holes, those
 * between the rows of its widest dimension, are left out by a pitched copy. A block that would still be mostly holes is
 * cut up until it is not. So a transposed matrix costs one copy for each block. */
#include "checkpoint/gather.h"

enum {
    WINDOW_SIZE = 2 * MAX_BLOCK, /* the most that one copy brings */
    CHEAP_HOLES = 256 << 10,     /* Downloading this many needless bytes costs less than another copy. */
    MAX_PITCH = INT32_MAX
};

struct block whole_block(const sn_tensor_info *info) {
    uint64_t run = sn_element_size(info->element);
    size_t rank = info->rank;
    for (; rank > 0 && (info->shape[rank - 1] == 1 || info->strides[rank - 1] == (int64_t)run); rank--)
        run *= info->shape[rank - 1];
    struct block block = {(int64_t)info->offset, rank + 1};
    memcpy(block.shape, info->shape, rank * sizeof *block.shape);
    for (size_t i = 0; i < rank; i++)
        block.strides[i] = info->shape[i] > 1 ? info->strides[i] : 0;
    block.shape[rank] = run;
    block.strides[rank] = 1;
    return block;
}

uint64_t block_size(const struct block *block) {
    uint64_t size = 1;
    for (size_t i = 0; i < block->rank; i++)
        size *= block->shape[i];
    return size;
}

static void cut(const struct block *block, size_t dimension, struct block *first, struct block *second) {
    *first = *second = *block;
    first->shape[dimension] /= 2;
    second->shape[dimension] -= first->shape[dimension];
    second->offset += (int64_t)first->shape[dimension] * block->strides[dimension];
}

void block_halve(const struct block *block, struct block *first, struct block *second) {
    size_t dimension = 0;
    while (block->shape[dimension] == 1)
        dimension++;
    cut(block, dimension, first, second);
}

static uint64_t step_of(const struct block *block, size_t dimension) {
    return block->shape[dimension] > 1 ? (uint64_t)llabs(block->strides[dimension]) : 0;
}

/* The bytes of the buffer that hold a block: `height` rows of `width` bytes. */
struct window {
    size_t widest; /* the dimension with the longest step */
    int64_t offset;
    uint64_t width, height, pitch;
};

static struct window window_of(const struct block *block) {
    struct window window = {0, block->offset, 1, 1};
    for (size_t i = 0; i < block->rank; i++) {
        uint64_t reach = step_of(block, i) * (block->shape[i] - 1);
        window.width += reach;
        window.offset -= block->strides[i] < 0 ? (int64_t)reach : 0;
        if (step_of(block, i) > step_of(block, window.widest))
            window.widest = i;
    }
    uint64_t pitch = step_of(block, window.widest), rows = block->shape[window.widest];
    uint64_t row = window.width - pitch * (rows - 1);
    if (pitch / 2 >= row && pitch <= MAX_PITCH) {
        window.width = row;
        window.height = rows;
        window.pitch = pitch;
    }
    return window;
}

static sn_status download(const struct window *window, CUdeviceptr buffer, CUstream stream, char *to) {
    CUdeviceptr from = buffer + (uint64_t)window->offset;
    if (window->height == 1) {
        TRY(DRIVER(cuMemcpyAsync, to_address(to), from, window->width, stream));
    } else {
        CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .srcDevice = from,
                              .srcPitch = window->pitch,
                              .srcHeight = window->height,
                              .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .dstDevice = to_address(to),
                              .dstPitch = window->width,
                              .dstHeight = window->height,
                              .WidthInBytes = window->width,
                              .Height = window->height,
                              .Depth = 1};
        TRY(DRIVER(cuMemcpy3DAsync, &copy, stream));
    }
    return DRIVER(cuStreamSynchronize, stream);
}

struct gather {
    CUdeviceptr buffer;
    CUstream stream;
    char *window;
    uint64_t steps[SN_MAX_RANK + 1]; /* the strides of the dense bytes */
};

static void rearrange(const struct gather *gather, const struct block *block, size_t dimension, const char *from,
                      char *to) {
    if (dimension == block->rank - 1)
        memcpy(to, from, block->shape[dimension]);
    else
        for (uint64_t i = 0; i < block->shape[dimension]; i++)
            rearrange(gather, block, dimension + 1, from + (int64_t)i * block->strides[dimension],
                      to + i * gather->steps[dimension]);
}

static sn_status gather_block(const struct gather *gather, const struct block *block, char *to) {
    struct window window = window_of(block);
    if (window.width * window.height > smaller(WINDOW_SIZE, 4 * block_size(block) + CHEAP_HOLES)) {
        struct block first, second;
        cut(block, window.widest, &first, &second);
        TRY(gather_block(gather, &first, to));
        return gather_block(gather, &second, to + first.shape[window.widest] * gather->steps[window.widest]);
    }
    TRY(download(&window, gather->buffer, gather->stream, gather->window));
    struct block here = *block;
    if (window.height > 1)
        here.strides[window.widest] = (block->strides[window.widest] < 0 ? -1 : 1) * (int64_t)window.width;
    const char *first_byte = gather->window;
    for (size_t i = 0; i < here.rank; i++)
        first_byte += here.strides[i] < 0 ? step_of(&here, i) * (here.shape[i] - 1) : 0;
    rearrange(gather, &here, 0, first_byte, to);
    return SN_OK;
}

sn_status block_download(const struct block *block, CUdeviceptr buffer, CUstream stream, char *to) {
    uint64_t size = block_size(block);
    if (size == block->shape[block->rank - 1])
        return download(&(struct window){.offset = block->offset, .width = size, .height = 1}, buffer, stream, to);
    FREED char *window = malloc(smaller(WINDOW_SIZE, 4 * size + CHEAP_HOLES));
    if (!window)
        return fail_no_memory();
    struct gather gather = {buffer, stream, window};
    for (size_t i = 0; i < block->rank; i++)
        gather.steps[i] = size /= block->shape[i];
    return gather_block(&gather, block, to);
}
