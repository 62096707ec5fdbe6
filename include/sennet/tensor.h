/** @file
 * Tensors in parcels: buffers with an element type, a shape and strides, which every language reads alike.
 *
 * A tensor is an SN_ITEM_BUFFER that has a description, so sn_parcel_item() lists tensors, and sn_parcel_get_buffer()
 * gives their bytes. Names that share memory, such as tied weights or overlapping views, still share it on arrival. The
 * descriptions travel in one more item, of bytes, which is named SN_PARCEL_ARRAYS and is listed last. If a
 * sender has put a malformed one there, the calls that need it give SN_BAD_MESSAGE, and the others still work. */
#ifndef SENNET_TENSOR_H
#define SENNET_TENSOR_H

#include <sennet/element.h>
#include <sennet/parcel.h>

#define SN_PARCEL_ARRAYS "sennet.arrays" /**< The item that describes a parcel's tensors. */

/** Where a tensor's elements lie in its buffer. */
typedef struct sn_tensor_info {
    uint32_t struct_size;
    sn_element element;
    uint32_t rank;
    /** Nonzero makes sn_parcel_get_tensor() give a read-only handle, even to a writable mapping. A copy keeps this. */
    uint32_t read_only;
    uint64_t offset;              /**< Of the first element, in bytes from the buffer's start. */
    uint64_t shape[SN_MAX_RANK];  /**< Outermost first. */
    int64_t strides[SN_MAX_RANK]; /**< In bytes, and maybe negative. See `strided`. */
    /** Nonzero takes `strides` as they are. With 0 the tensor is dense, with its last dimension varying fastest. A
     * description that sennet gives you always has its strides filled in, and this is 0 if they are the dense ones. */
    uint32_t strided;
    uint32_t reserved; /**< Leave it 0. */
} sn_tensor_info;

/** As sn_parcel_put_buffer(), with a description. The tensor must lie within the buffer. */
SN_API sn_status sn_parcel_put_tensor(sn_parcel parcel, const char *name, sn_buffer buffer, const sn_tensor_info *info,
                                      const sn_export_options *options);

/** Makes `count` buffers, of any sizes including 0, in a few SN_MEMORY_SHARED allocations.
 *
 * They lie in order, each at a multiple of 256 bytes, with zeros between them. An allocation has at most 1 GiB, unless
 * one buffer is larger, and goes when all of its buffers have. Use this for tensors that are to share memory, and put
 * them in with sn_parcel_put_tensor(). `count` is at most SN_PARCEL_MAX_ITEMS. */
SN_API sn_status sn_buffer_create_packed(sn_device device, size_t count, const uint64_t *sizes, sn_buffer *out);

/** Adds `count` tensors in new memory, and gives a writable buffer for each, which you fill and release.
 *
 * They are packed as by sn_buffer_create_packed(), in strcmp()'s order of their names, but listed in your order. So the
 * same names, types and shapes give the same layout here, in sn_parcel_load() and in sn_parcel_copy().
 *
 * Synchronize the streams that fill them before you send or store the parcel. On failure, nothing has been added. */
SN_API sn_status sn_parcel_add_tensors(sn_parcel parcel, sn_device device, size_t count, const char *const *names,
                                       const sn_tensor_info *const *infos, const sn_export_options *options,
                                       sn_buffer *out);

/** Fills `info`, whose `struct_size` you have set, without starting CUDA. A buffer with no description is a row of
 * SN_U8. */
SN_API sn_status sn_parcel_describe_tensor(sn_parcel parcel, const char *name, sn_tensor_info *info);

/** Both sn_parcel_get_buffer() and sn_parcel_describe_tensor(). `info` may be null. */
SN_API sn_status sn_parcel_get_tensor(sn_parcel parcel, const char *name, const sn_import_options *options,
                                      sn_buffer *out, sn_tensor_info *info);

/** Makes a snapshot: a parcel with the same items, whose buffers are copies in a few new shareable allocations.
 *
 * Names that shared memory still share it. The copy is on `device`, or if that is null, on the one GPU that the buffers
 * are on. It has finished when this returns. It is mapped read-only only if `options` says so. Synchronize the streams
 * that have written the buffers since they were put in. A pool or an event cannot be copied, and is SN_UNSUPPORTED. */
SN_API sn_status sn_parcel_copy(sn_parcel parcel, sn_device device, const sn_export_options *options, sn_parcel *out);

/** Adds a pair of UTF-8 strings that describes the parcel, as in a safetensors file. A key that is taken is SN_IN_USE.
 * Keys that begin with "sennet." are the library's own, so choose others. */
SN_API sn_status sn_parcel_put_metadata(sn_parcel parcel, const char *key, const char *value);

/** Gives the pairs in turn, from index 0, and then SN_OUT_OF_RANGE. The strings are valid while you hold the parcel. */
SN_API sn_status sn_parcel_metadata(sn_parcel parcel, size_t index, const char **key, const char **value);

#endif
