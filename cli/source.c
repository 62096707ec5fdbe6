#include "source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dense.h"
#include "report.h"

#define ZIP_MAGIC "PK\3\4"

/* In a zip archive, these are the offsets of the length of the first member's name, and of that name. */
enum { ZIP_NAME_LENGTH = 26, ZIP_NAME = 30 };

/* How long the channel's start waits for a silent pipe, in case a .npy header gives it another type than uint8. */
enum { HEADER_WAIT_MS = 250 };

struct shape_text {
    char text[256];
};

/* Gives a shape as NumPy prints it. */
static struct shape_text format_shape(size_t rank, const uint64_t *shape) {
    struct shape_text out = {"("};
    size_t used = 1;
    for (size_t i = 0; i < rank && used < sizeof out.text - 32; i++)
        used += (size_t)sprintf(out.text + used, "%s%" PRIu64, i ? ", " : "", shape[i]);
    sprintf(out.text + used, rank == 1 ? ",)" : ")");
    return out;
}

/* Tells whether the input goes on with `magic`. This waits for a byte only while all those before it match, and never
 * for more than `most` bytes, so raw frames are not held up. */
static bool peek_magic(struct input *input, const char *magic, size_t most, bool *matches) {
    *matches = false;
    for (size_t i = 0; magic[i]; i++) {
        if (i < most && !input_peek(input, i + 1))
            return false;
        if (input->peeked_size <= i || input->peeked[i] != (unsigned char)magic[i])
            return true;
    }
    *matches = true;
    return true;
}

/* A .npz file is a zip archive whose members are .npy files. */
static bool check_not_npz(struct source *source) {
    struct input *input = &source->input;
    bool is_zip;
    if (!peek_magic(input, ZIP_MAGIC, source->frame_size ? source->frame_size : SIZE_MAX, &is_zip) ||
        (is_zip && !input_peek(input, ZIP_NAME)))
        return false;
    if (!is_zip || input->peeked_size < ZIP_NAME)
        return true;
    size_t end = ZIP_NAME + (input->peeked[ZIP_NAME_LENGTH] | (size_t)input->peeked[ZIP_NAME_LENGTH + 1] << 8);
    if (end <= sizeof input->peeked && !input_peek(input, end))
        return false;
    return end > input->peeked_size || memcmp(input->peeked + end - 4, ".npy", 4) != 0 ||
           fail("%s is a .npz archive; send one .npy array from it, as in `unzip -p FILE.npz arr_0.npy | sennet send "
                "NAME`",
                input->name);
}

static bool choose_element(const struct source *source, sn_element *element) {
    const struct npy_header *array = &source->array;
    bool is_given = source->request->given & OPTION_DTYPE;
    *element = is_given ? source->request->part.element : array->element;
    if (array->untyped_size)
        return (is_given && sn_element_size(*element) == array->untyped_size) ||
               fail("the .npy array in %s has %zu-byte elements of no stated type; name a type of that size with "
                    "--dtype",
                    source->input.name, array->untyped_size);
    return *element == array->element ||
           fail("the .npy array in %s holds %s, but --dtype is %s; leave --dtype out, or convert the array",
                source->input.name, sn_element_name(array->element), sn_element_name(*element));
}

/* A frame is the whole array, or with --shape, the array's last dimensions. */
static bool choose_shape(const struct source *source, sn_part *part) {
    const struct npy_header *array = &source->array;
    const sn_part *given = &source->request->part;
    struct shape_text shape = format_shape(array->rank, array->shape);
    size_t rank = given->rank ? given->rank : array->rank;
    if (rank > SN_MAX_RANK)
        return fail(
            "the .npy array in %s has %zu dimensions, and a frame has at most %d; give its last ones as --shape",
            source->input.name, rank, SN_MAX_RANK);
    if (rank > array->rank ||
        memcmp(given->shape, array->shape + array->rank - rank, given->rank * sizeof(uint64_t)) != 0)
        return fail(
            "the .npy array in %s has shape %s, but --shape is %s; leave --shape out to send one frame, or give "
            "the array's last dimensions to send many",
            source->input.name, shape.text, format_shape(rank, given->shape).text);
    part->rank = (uint32_t)rank;
    memcpy(part->shape, array->shape + array->rank - rank, rank * sizeof(uint64_t));
    return true;
}

static bool fail_truncated(const struct source *source, uint64_t size) {
    return fail("%s is truncated: the .npy array of shape %s has %" PRIu64 " of its %zu bytes", source->input.name,
                format_shape(source->array.rank, source->array.shape).text, size, source->array_size);
}

/* Reads a header, and gives the frames that it means. */
static bool begin_array(struct source *source, sn_part *part, size_t *frame_size) {
    const struct npy_header *array = &source->array;
    *part = (sn_part){0};
    source->next_frame = 0;
    source_release(source);
    if (!npy_read_header(&source->input, &source->array) || !choose_element(source, &part->element) ||
        !choose_shape(source, part))
        return false;
    if (!dense_size(part->element, array->rank, array->shape, &source->array_size) ||
        !dense_size(part->element, part->rank, part->shape, frame_size))
        return fail("the .npy array in %s is too large: its size in bytes overflows", source->input.name);
    if (*frame_size == 0)
        return fail("the .npy array in %s is empty, with shape %s, and a frame needs at least one element",
                    source->input.name, format_shape(array->rank, array->shape).text);
    uint64_t remaining = input_remaining(&source->input);
    return remaining == 0 || remaining >= source->array_size || fail_truncated(source, remaining);
}

static _Noreturn void refuse_no_shape(void) {
    refuse_usage("send needs --shape, unless its input is a .npy array; see `sennet send --help`");
}

static bool identify_format(struct source *source) {
    struct input *input = &source->input;
    bool is_npy;
    if (!peek_magic(input, NPY_MAGIC, SIZE_MAX, &is_npy))
        return false;
    source->format = is_npy ? FORMAT_NPY : FORMAT_RAW;
    if (is_npy)
        return begin_array(source, &source->part, &source->frame_size);
    if (!check_not_npz(source))
        return false;
    if (has_extension(input->name, ".npy") || has_extension(input->name, ".npz"))
        return fail("%s does not begin as a .npy array does; --raw sends its bytes as they are", input->name);
    if (source->part.rank == 0)
        refuse_no_shape();
    return true;
}

bool source_open(struct source *source, const struct request *request) {
    bool is_raw = request->given & OPTION_RAW, has_shape = request->given & OPTION_SHAPE;
    *source = (struct source){request, .format = is_raw ? FORMAT_RAW : FORMAT_UNKNOWN, .part = request->part};
    if (has_shape && !dense_size(source->part.element, source->part.rank, source->part.shape, &source->frame_size))
        refuse_usage("--shape is too large: a frame's size in bytes overflows");
    if (!input_open(&source->input, request->path))
        return false;
    if (!has_shape && (is_raw || isatty(source->input.fd)))
        refuse_no_shape();
    /* With --shape, the channel starts even if the input is silent, so that consumers can join before the first frame.
     */
    int wait_ms = request->given & OPTION_DTYPE ? 0 : HEADER_WAIT_MS;
    return is_raw || (has_shape && !input_is_ready(&source->input, wait_ms)) || identify_format(source);
}

/* The channel has started by now, so the size of a frame is fixed. */
static bool identify_format_late(struct source *source) {
    size_t fixed_size = source->frame_size;
    const sn_element *element = &source->part.element;
    return identify_format(source) &&
           (source->frame_size == fixed_size ||
            fail("the .npy array in %s holds %s, but it came after the channel had started for uint8; add --dtype %s",
                 source->input.name, sn_element_name(*element), sn_element_name(*element)));
}

static bool read_raw_frame(struct source *source, void *frame, bool *has_ended) {
    size_t got;
    if (!input_read(&source->input, frame, source->frame_size, &got))
        return false;
    source->next_frame++;
    *has_ended = got == 0;
    return got == 0 || got == source->frame_size ||
           fail("the input ended in frame %" PRIu64 ", after %zu of its %zu bytes; check --shape and --dtype",
                source->next_frame, got, source->frame_size);
}

/* More arrays may follow the first, as from `cat *.npy`. */
static bool begin_next_array(struct source *source, bool *has_ended) {
    bool is_npy;
    if (!peek_magic(&source->input, NPY_MAGIC, SIZE_MAX, &is_npy))
        return false;
    *has_ended = source->input.peeked_size == 0;
    if (!is_npy)
        return *has_ended ||
               fail("%s goes on after the end of its .npy array, but not with another", source->input.name);
    sn_part part;
    const sn_part *first = &source->part;
    return begin_array(source, &part, &(size_t){0}) &&
           (memcmp(&part, first, sizeof part) == 0 ||
            fail("the .npy arrays in %s differ: the first has frames of %s %s, and a later one of %s %s",
                 source->input.name, sn_element_name(first->element), format_shape(first->rank, first->shape).text,
                 sn_element_name(part.element), format_shape(part.rank, part.shape).text));
}

static bool read_array_data(struct source *source, void *bytes, size_t size) {
    size_t got;
    return input_read(&source->input, bytes, size, &got) &&
           (got == size || fail_truncated(source, source->next_frame * source->frame_size + got));
}

static bool read_fortran_frame(struct source *source, void *frame) {
    if (!source->whole_array) {
        source->whole_array = malloc(source->array_size);
        if (!source->whole_array)
            return fail_system(ENOMEM, "cannot hold the Fortran-order .npy array in %s", source->input.name);
        if (!read_array_data(source, source->whole_array, source->array_size))
            return false;
    }
    const struct npy_header *array = &source->array;
    sn_part part = source->part;
    size_t outer_rank = array->rank - part.rank;
    uint64_t stride = source->array_size, index = source->next_frame;
    for (size_t i = array->rank; i-- > 0;) {
        stride /= array->shape[i];
        if (i >= outer_rank) {
            part.strides[i - outer_rank] = stride;
        } else {
            part.offset += index % array->shape[i] * stride;
            index /= array->shape[i];
        }
    }
    copy_to_dense(frame, source->whole_array, &part);
    return true;
}

static void swap_bytes(unsigned char *bytes, size_t size, size_t group) {
    for (unsigned char *start = bytes; start < bytes + size; start += group)
        for (unsigned char *low = start, *high = start + group - 1; low < high; low++, high--) {
            unsigned char byte = *low;
            *low = *high;
            *high = byte;
        }
}

static bool read_npy_frame(struct source *source, void *frame, bool *has_ended) {
    while (source->next_frame * source->frame_size == source->array_size && !*has_ended)
        if (!begin_next_array(source, has_ended))
            return false;
    if (*has_ended)
        return true;
    if (source->array.is_fortran_order ? !read_fortran_frame(source, frame)
                                       : !read_array_data(source, frame, source->frame_size))
        return false;
    if (source->array.swap_size > 1)
        swap_bytes(frame, source->frame_size, source->array.swap_size);
    source->next_frame++;
    return true;
}

bool source_read(struct source *source, void *frame, bool *has_ended) {
    *has_ended = false;
    if (source->format == FORMAT_UNKNOWN && !identify_format_late(source))
        return false;
    return (source->format == FORMAT_NPY ? read_npy_frame : read_raw_frame)(source, frame, has_ended);
}

void source_release(struct source *source) {
    free(source->whole_array);
    source->whole_array = NULL;
}
