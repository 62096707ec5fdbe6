/* Textures and surfaces, which this code calls texture objects.
 *
 * A texture object keeps its memory alive through a private handle, which behaves like a slice. So publishing a loan
 * invalidates the textures over it, as it does its slices. And releasing a texture gives its frame back in stream
 * order, without waiting until the texture itself is destroyed. */
#include <math.h>
#include <sennet/texture.h>

#include "runtime/copy/box.h"
#include "runtime/image/array.h"
#include "runtime/kernel/texture_object.h"

enum { MAX_ANISOTROPY = 16 };

/* A surface uses this struct too. */
struct texture {
    struct texture_object object;
    CUresult (*destroy)(CUtexObject);
    sn_format format;
    sn_texture_options options;
};

static void let_memory_go(struct object *object) {
    handle_close(((struct texture_object *)object)->memory);
}

static void retire(struct resource *resource, enum outcome outcome) {
    struct texture *texture = (struct texture *)resource;
    if (texture->destroy)
        texture->destroy(texture->object.storage.address);
    let_memory_go(&resource->object); /* If creation failed, no release has done this. */
    storage_free(&texture->object.storage);
}

static const struct storage_type texture_type = {{{resource_dispose, let_memory_go}, .retire = retire},
                                                 .admit = admit_no_peers};

static bool gives_integers(const sn_texture_options *o, sn_format format) {
    return o->reading == SN_READ_ELEMENT && format.element != SN_F16 && format.element != SN_F32;
}

/* The driver accepts most of these mistakes without an error, and then samples in some other way. */
static sn_status check_options(const sn_texture_options *o, sn_format format) {
    if ((unsigned)o->reading > SN_READ_SRGB || (unsigned)(o->filter | o->level_filter) > SN_FILTER_LINEAR ||
        (unsigned)(o->edges[0] | o->edges[1] | o->edges[2]) > SN_EDGE_MIRROR)
        return fail(SN_INVALID_ARGUMENT, "the reading, a filter or an edge is not one of its enumeration");
    if (o->anisotropy > MAX_ANISOTROPY || !isfinite(o->level_bias))
        return fail(SN_INVALID_ARGUMENT, "`anisotropy` must be at most %d, and `level_bias` finite", MAX_ANISOTROPY);
    if (o->reading == SN_READ_FRACTION && format.element > SN_I16)
        return fail(SN_INVALID_ARGUMENT, "only integers of 8 or 16 bits can be read as fractions");
    if (o->reading == SN_READ_SRGB && format.element != SN_U8)
        return fail(SN_INVALID_ARGUMENT, "only SN_U8 can be read as sRGB");
    if ((o->filter || o->level_filter) && gives_integers(o, format))
        return fail(SN_INVALID_ARGUMENT, "integers cannot be filtered; read them with SN_READ_FRACTION");
    for (size_t i = 0; gives_integers(o, format) && i < COUNT_OF(o->border); i++)
        if (!(o->border[i] >= INT32_MIN && o->border[i] <= UINT32_MAX) || o->border[i] != (double)(int64_t)o->border[i])
            return fail(SN_INVALID_ARGUMENT, "the border is %g, but the texture gives integers of 32 bits",
                        o->border[i]);
    if (!o->normalized && format.levels > 1)
        return fail(SN_INVALID_ARGUMENT, "a texture with several levels needs `normalized` coordinates");
    for (size_t i = 0; i < COUNT_OF(o->edges); i++)
        if (!o->normalized && o->edges[i] >= SN_EDGE_REPEAT)
            return fail(SN_INVALID_ARGUMENT, "an edge that repeats or mirrors needs `normalized` coordinates");
    return SN_OK;
}

static CUDA_TEXTURE_DESC sampling_of(const sn_texture_options *o, sn_format format) {
    static const unsigned modes[] = {[SN_EDGE_CLAMP] = CU_TR_ADDRESS_MODE_CLAMP,
                                     [SN_EDGE_BORDER] = CU_TR_ADDRESS_MODE_BORDER,
                                     [SN_EDGE_REPEAT] = CU_TR_ADDRESS_MODE_WRAP,
                                     [SN_EDGE_MIRROR] = CU_TR_ADDRESS_MODE_MIRROR};
    CUDA_TEXTURE_DESC sampling = {.addressMode = {modes[o->edges[0]], modes[o->edges[1]], modes[o->edges[2]]},
                                  .filterMode = o->filter,
                                  .maxAnisotropy = or_one(o->anisotropy),
                                  .mipmapFilterMode = o->level_filter,
                                  .mipmapLevelBias = o->level_bias,
                                  .maxMipmapLevelClamp = (float)(format.levels - 1)};
    for (size_t i = 0; i < COUNT_OF(o->border); i++)
        if (gives_integers(o, format)) /* The driver wants an integer's bits stored in the float. */
            memcpy(&sampling.borderColor[i], &(uint32_t){(uint32_t)(int64_t)o->border[i]}, sizeof(uint32_t));
        else
            sampling.borderColor[i] = (float)o->border[i];
    sampling.flags = (gives_integers(o, format) ? CU_TRSF_READ_AS_INTEGER : 0) |
                     (o->reading == SN_READ_SRGB ? CU_TRSF_SRGB : 0) |
                     (o->normalized ? CU_TRSF_NORMALIZED_COORDINATES : 0) |
                     (o->level_filter ? CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION : 0);
    return sampling;
}

/* Allocates a texture object, and opens its private handle to an array or to a part of a buffer. */
static sn_status texture_new(const struct span *span, bool is_array, sn_format format, struct texture **out) {
    struct device *device = span->storage->resource.device;
    TRY(span_check(span, device, false));
    NEW_STORAGE(texture, texture, &texture_type, device);
    texture->format = format;
    texture->object.storage.origin = is_array ? ref(span->storage) : NULL;
    sn_buffer slice = {0};
    sn_array array = {0};
    TRY(is_array ? array_open(ref(span->storage), span->read_only, &array) : span_slice(span, 0, span->size, &slice));
    texture->object.memory = is_array ? array.id : slice.id;
    *out = TAKE(texture);
    return SN_OK;
}

static sn_status texture_create(const struct span *span, const CUDA_RESOURCE_DESC *memory, sn_format format,
                                sn_texture_options options, sn_texture *out) {
    TRY(check_options(&options, format));
    ENTER(span->storage->resource.device);
    UNREFFED struct texture *texture = NULL;
    TRY(texture_new(span, memory->resType < CU_RESOURCE_TYPE_LINEAR, format, &texture));
    texture->options = options;
    CUDA_TEXTURE_DESC sampling = sampling_of(&options, format);
    TRY(BLAME_ARGUMENT(DRIVER(cuTexObjectCreate, &texture->object.storage.address, memory, &sampling, NULL),
                       "; the device has no texture of %u x %u x %u texels in such memory", format.width, format.height,
                       format.depth));
    texture->destroy = driver.cuTexObjectDestroy;
    return OPEN_HANDLE(texture, TAKE(texture), out);
}

/* The driver requires every byte that this resource type does not use to be zero. */
static CUDA_RESOURCE_DESC level_memory(const struct array *array, unsigned level) {
    CUDA_RESOURCE_DESC memory = {CU_RESOURCE_TYPE_ARRAY};
    memory.res.array.hArray = array->levels[level];
    return memory;
}

sn_status sn_texture_create(sn_array array, const sn_texture_options *options, sn_texture *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_ARRAY(a, array);
    READ_STRUCT(sn_texture_options, chosen, options);
    CUDA_RESOURCE_DESC memory = level_memory(a, 0);
    if (a->format.levels > 1) {
        memory.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
        memory.res.mipmap.hMipmappedArray = a->native;
    }
    return texture_create(&a_span, &memory, a->format, chosen, out);
}

static sn_status check_aligned(const char *what, uint64_t value, CUdevice_attribute attribute,
                               const struct span *span) {
    int alignment;
    TRY(DRIVER(cuDeviceGetAttribute, &alignment, attribute, span->storage->resource.device->native));
    if (value % (unsigned)alignment == 0)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the %s must be a multiple of %d bytes; see sn_buffer_create_pitched", what,
                alignment);
}

sn_status sn_texture_create_over(sn_buffer buffer, sn_layout layout, const sn_format *format,
                                 const sn_texture_options *options, sn_texture *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_SPAN(span, buffer);
    READ_STRUCT(sn_texture_options, chosen, options);
    sn_format f;
    TRY(format_read(format, &f));
    if (f.depth > 0 || f.levels > 1)
        return fail(SN_INVALID_ARGUMENT, "a texture over a buffer has no depth and one level; copy it to an array");
    if (span.storage->graph)
        return fail(SN_INVALID_ARGUMENT, "the buffer exists only inside the graph that allocates it");
    if (span.storage->is_stand_in)
        return fail(SN_UNSUPPORTED, "a replay cannot redirect a texture over a stand-in; copy it to a buffer first");
    TRY(box_narrow("the buffer", &span, &layout, format_extent(f)));
    TRY(check_aligned("first texel's address", span.address, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, &span));
    unsigned element = format_to_driver(f, 0).Format;
    CUDA_RESOURCE_DESC memory = {f.height ? CU_RESOURCE_TYPE_PITCH2D : CU_RESOURCE_TYPE_LINEAR};
    if (f.height) {
        TRY(check_aligned("pitch", layout.pitch, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, &span));
        memory.res.pitch2D =
            (__typeof__(memory.res.pitch2D)){span.address, element, f.components, f.width, f.height, layout.pitch};
    } else if (chosen.normalized || chosen.filter || chosen.edges[0]) {
        return fail(SN_INVALID_ARGUMENT, "one dimension of a buffer is only fetched by index; give it a height of 1");
    } else {
        memory.res.linear = (__typeof__(memory.res.linear)){span.address, element, f.components, span.size};
    }
    return texture_create(&span, &memory, f, chosen, out);
}

sn_status sn_surface_create(sn_array array, unsigned level, sn_surface *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_ARRAY(a, array);
    sn_format format;
    TRY(format_of_level(a->format, level, &format));
    if (a_span.read_only)
        return fail(SN_DENIED, "the array is read-only; read it through a texture");
    ENTER(a->storage.resource.device);
    UNREFFED struct texture *surface = NULL;
    TRY(texture_new(&a_span, true, format, &surface));
    CUDA_RESOURCE_DESC memory = level_memory(a, level);
    TRY(DRIVER(cuSurfObjectCreate, &surface->object.storage.address, &memory));
    surface->destroy = driver.cuSurfObjectDestroy;
    return OPEN_HANDLE(surface, TAKE(surface), out);
}

sn_status sn_texture_release(sn_texture texture) {
    return RELEASE(texture, texture);
}

sn_status sn_surface_release(sn_surface surface) {
    return RELEASE(surface, surface);
}

sn_status sn_texture_describe(sn_texture texture, sn_format *format, sn_texture_options *options) {
    BEGIN_WITH_STRUCT(sn_format, format);
    CLEAR_STRUCT(sn_texture_options, options);
    RESOLVE(texture, t, texture);
    WRITE_STRUCT(format, t->format);
    WRITE_STRUCT(options, t->options);
    return SN_OK;
}

sn_status sn_surface_describe(sn_surface surface, sn_format *format) {
    BEGIN_WITH_STRUCT(sn_format, format);
    RESOLVE_AS(surface, texture, s, surface);
    WRITE_STRUCT(format, s->format);
    return SN_OK;
}

static sn_status lend(uint64_t id, enum kind kind, sn_stream used_on, uint64_t *out) {
    RESOLVE(stream, s, used_on);
    SPAN_CLOSED struct span own = {0}, memory = {0};
    TRY(texture_object_open(id, kind, s->device, &own, &memory));
    TRY(span_lend(&memory, s));
    TRY(span_lend(&own, s));
    *out = own.address;
    return SN_OK;
}

sn_status sn_texture_native(sn_texture texture, sn_stream used_on, uint64_t *out) {
    BEGIN_WITH_OUTPUT(out);
    return lend(texture.id, KIND_texture, used_on, out);
}

sn_status sn_surface_native(sn_surface surface, sn_stream used_on, uint64_t *out) {
    BEGIN_WITH_OUTPUT(out);
    return lend(surface.id, KIND_surface, used_on, out);
}
