/* OpenGL's buffers and images.
 *
 * The driver needs the OpenGL context to unmap or unregister an object, and neither the thread that releases it nor the
 * reclaimer is sure to have that context. So a released object goes on a list of orphans. The thread that last used the
 * object finishes with it the next time it registers or unregisters anything. */
#include <sennet/gl.h>

#include "runtime/core/timed_lock.h"
#include "runtime/image/array.h"

enum { TEXTURE_2D = 0x0de1, TEXTURE_3D = 0x806f, TEXTURE_RECTANGLE = 0x84f5, RENDERBUFFER = 0x8d41 };

struct registration {
    struct resource resource;
    CUgraphicsResource native;
    bool is_mapped;
    uint64_t thread;  /* the serial of the thread that last registered or mapped it */
    struct link link; /* among the orphans */
};

/* The driver may give different memory at each map, so each mapping is a storage of its own, and stays unusable once it
 * is unmapped. Its origin is the registration. */
struct gl_mapping {
    struct array array; /* A buffer uses only the storage. */
    pthread_rwlock_t layout;
    bool has_ended;
};

struct gl {
    struct object object;
    pthread_mutex_t lock; /* guards `mapping`, `map_count`, and the registration's own fields */
    struct registration *registration;
    struct gl_mapping *mapping;
    uint64_t map_count;
    unsigned levels;
    bool is_image, read_only;
};

static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *orphans;

/* Identifies this thread. A pthread_t would not do, because a later thread can get the same one. */
static uint64_t this_threads_serial(void) {
    static _Thread_local uint64_t serial;
    return serial ? serial : (serial = next_serial());
}

static void add_orphan(struct registration *orphan) {
    LOCK(&orphans_lock);
    link_add(&orphans, &orphan->link);
}

static void retire_registration(struct resource *resource, enum outcome outcome) {
    struct registration *registration = (struct registration *)resource;
    if (registration->native)
        add_orphan(registration);
    else
        resource_free(resource);
}

static void take_own_orphans(struct link **own) {
    LOCK(&orphans_lock);
    EACH(registration, orphan, orphans)
        if (orphan->thread == this_threads_serial())
            link_move(own, &orphan->link);
}

/* The driver can stall, so it is called outside orphans_lock, which releases take. */
static void unregister_orphans(void) {
    struct link *own = NULL;
    take_own_orphans(&own);
    EACH(registration, orphan, own) {
        link_remove(&orphan->link);
        struct device *device = orphan->resource.device;
        ENTER(device);
        CUresult result = orphan->is_mapped ? driver.cuGraphicsUnmapResources(1, &orphan->native, device->housekeeping)
                                            : CUDA_SUCCESS;
        if (result == CUDA_SUCCESS) {
            orphan->is_mapped = false;
            result = driver.cuGraphicsUnregisterResource(orphan->native);
        }
        if (result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_HANDLE || is_fault(result))
            resource_free(&orphan->resource);
        else /* The right OpenGL context may be current next time. */
            add_orphan(orphan);
    }
}

static void gl_destroy(struct object *object) {
    struct gl *gl = (struct gl *)object;
    unref(gl->mapping);
    unref(gl->registration);
    free(gl);
}

/* `target` is 0 for a buffer object. */
static sn_status register_object(struct device *device, unsigned name, unsigned target, const sn_gl_options *options,
                                 sn_gl *out) {
    static const struct object_type type = {.destroy = gl_destroy};
    static const struct resource_type registration_type = {RESOURCE_OBJECT, .retire = retire_registration};
    READ_STRUCT(sn_gl_options, chosen, options);
    if (name == 0)
        return fail(SN_INVALID_ARGUMENT, "0 is not the name of an OpenGL object");
    if (chosen.levels > 1 && target != TEXTURE_2D && target != TEXTURE_3D)
        return fail(SN_INVALID_ARGUMENT, "only a GL_TEXTURE_2D or GL_TEXTURE_3D can have several levels");
    unregister_orphans();
    ENTER(device);
    NEW_OBJECT(gl, gl, &type);
    NEW_RESOURCE(registration, registration, &registration_type, device);
    pthread_mutex_init(&gl->lock, NULL);
    gl->is_image = target != 0;
    gl->read_only = chosen.read_only;
    gl->levels = or_one(chosen.levels);
    registration->thread = this_threads_serial();
    unsigned flags = gl->read_only  ? CU_GRAPHICS_REGISTER_FLAGS_READ_ONLY
                     : gl->is_image ? CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST
                                    : 0;
    CUgraphicsResource native;
    sn_status status = gl->is_image ? DRIVER(cuGraphicsGLRegisterImage, &native, name, target, flags)
                                    : DRIVER(cuGraphicsGLRegisterBuffer, &native, name, flags);
    TRY(BLAME_ARGUMENT(status,
                       "; object %u must have storage of a plain format, in a current OpenGL context on device %d",
                       name, device->ordinal));
    registration->native = native;
    gl->registration = TAKE(registration);
    return OPEN_HANDLE(gl, TAKE(gl), out);
}

sn_status sn_gl_register_buffer(sn_device device, unsigned name, const sn_gl_options *options, sn_gl *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    return register_object(d, name, 0, options, out);
}

sn_status sn_gl_register_image(sn_device device, unsigned name, unsigned target, const sn_gl_options *options,
                               sn_gl *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    if (target != TEXTURE_2D && target != TEXTURE_3D && target != TEXTURE_RECTANGLE && target != RENDERBUFFER)
        return fail(
            SN_UNSUPPORTED,
            "no array can be of target 0x%x; use GL_TEXTURE_2D, GL_TEXTURE_3D, GL_TEXTURE_RECTANGLE or GL_RENDERBUFFER",
            target);
    return register_object(d, name, target, options, out);
}

sn_status sn_gl_release(sn_gl gl) {
    return RELEASE(gl, gl);
}

static sn_status check_unmapped(const struct registration *registration) {
    if (!registration->native)
        return fail(SN_BAD_HANDLE, "the object has just been unregistered");
    return registration->is_mapped ? fail(SN_IN_USE, "the object is mapped; unmap it first") : SN_OK;
}

/* An unmap holds the lock while it waits for other threads' uploads and downloads of the mapping. */
#define LOCK_GL_BY(gl, deadline) \
    LOCK_BY(&(gl)->lock, deadline, fail(SN_TIMEOUT, "another thread is mapping, unmapping or unregistering the object"))

static sn_status count_maps(struct gl *gl, int64_t deadline, uint64_t *out) {
    LOCK_GL_BY(gl, deadline);
    *out = gl->map_count;
    return check_unmapped(gl->registration);
}

static sn_status unregister_unless_remapped(struct gl *gl, uint64_t map_count, int64_t deadline) {
    LOCK_GL_BY(gl, deadline);
    TRY(check_unmapped(gl->registration));
    if (gl->map_count != map_count)
        return fail(SN_IN_USE, "another thread mapped the object during the wait; stop using it first");
    TRY(DRIVER(cuGraphicsUnregisterResource, gl->registration->native));
    gl->registration->native = NULL;
    return SN_OK;
}

/* It waits without the lock, so that no other thread's call on the object waits behind it. */
sn_status sn_gl_unregister(sn_gl gl, int timeout_ms) {
    BEGIN();
    RESOLVE(gl, g, gl);
    DEADLINE(deadline, timeout_ms);
    ENTER(g->registration->resource.device);
    uint64_t map_count;
    TRY(count_maps(g, deadline, &map_count));
    TRY(resource_synchronize(&g->registration->resource, deadline));
    TRY(unregister_unless_remapped(g, map_count, deadline));
    handle_close(gl.id);
    unregister_orphans();
    return SN_OK;
}

static void retire_mapping(struct resource *resource, enum outcome outcome) {
    storage_free((struct storage *)resource);
}

static sn_status admit(const struct span *span, struct device *device, bool writing) {
    if (((struct gl_mapping *)span->storage)->has_ended && span->size > 0)
        return fail(SN_OUT_OF_RANGE, "the memory has gone back to OpenGL; map it again, and use what that gives");
    return admit_no_peers(span, device, writing);
}

static sn_status open_buffer(struct storage *storage, const struct gl *gl, uint64_t *id) {
    size_t size;
    TRY(DRIVER(cuGraphicsResourceGetMappedPointer, &storage->address, &size, gl->registration->native));
    storage->size = size;
    return handle_open(KIND_buffer, ref(storage), (struct view){0, size, gl->read_only}, id);
}

static sn_status open_image(struct array *array, const struct gl *gl, uint64_t *id) {
    CUgraphicsResource native = gl->registration->native;
    CUDA_ARRAY3D_DESCRIPTOR description;
    TRY(DRIVER(cuGraphicsSubResourceGetMappedArray, &array->levels[0], native, 0, 0));
    TRY(DRIVER(cuArray3DGetDescriptor, &description, array->levels[0]));
    TRY(format_from_driver(description, &array->format));
    if (gl->levels > format_most_levels(array->format))
        return fail(SN_OUT_OF_RANGE, "the `levels` option is %u, but an image of this size has at most %u", gl->levels,
                    format_most_levels(array->format));
    array->format.levels = gl->levels;
    for (unsigned level = 1; level < gl->levels; level++)
        TRY(DRIVER(cuGraphicsSubResourceGetMappedArray, &array->levels[level], native, 0, level));
    if (array->format.levels > 1)
        TRY(DRIVER(cuGraphicsResourceGetMappedMipmappedArray, &array->native, native));
    return array_open(ref(array), gl->read_only, (sn_array *)id);
}

static sn_status map(sn_gl gl, sn_stream stream, bool as_image, uint64_t *id) {
    static const struct storage_type type = {{RESOURCE_OBJECT, .retire = retire_mapping}, .admit = admit};
    RESOLVE(gl, g, gl);
    RESOLVE(stream, s, stream);
    struct registration *registration = g->registration;
    TRY(require_same_device("object", registration->resource.device, s));
    if (g->is_image != as_image)
        return fail(SN_INVALID_ARGUMENT, "the object is of the other kind; use sn_gl_map_%s",
                    as_image ? "buffer" : "image");
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "map"));
    LOCK(&g->lock);
    TRY(check_unmapped(registration));
    NEW_STORAGE(gl_mapping, mapping, &type, s->device);
    struct storage *storage = &mapping->array.storage;
    pthread_rwlock_init(storage->layout = &mapping->layout, NULL);
    storage->origin = ref(registration);
    storage->borrowed = true;
    TRY(resource_use(&registration->resource, s->tracker));
    TRY(resource_use(&storage->resource, s->tracker));
    TRY(DRIVER(cuEventCreate, &storage->resource.ready, CU_EVENT_DISABLE_TIMING));
    TRY(DRIVER(cuGraphicsMapResources, 1, &registration->native, s->native));
    sn_status status = DRIVER(cuEventRecord, storage->resource.ready, s->native);
    if (status == SN_OK)
        status = as_image ? open_image(&mapping->array, g, id) : open_buffer(storage, g, id);
    if (status != SN_OK) {
        driver.cuGraphicsUnmapResources(1, &registration->native, s->native);
        return status;
    }
    registration->is_mapped = true;
    registration->thread = this_threads_serial();
    g->map_count++;
    g->mapping = TAKE(mapping);
    return SN_OK;
}

sn_status sn_gl_map_buffer(sn_gl gl, sn_stream stream, sn_buffer *out) {
    BEGIN_WITH_OUTPUT(out);
    return map(gl, stream, false, &out->id);
}

sn_status sn_gl_map_image(sn_gl gl, sn_stream stream, sn_array *out) {
    BEGIN_WITH_OUTPUT(out);
    return map(gl, stream, true, &out->id);
}

static sn_status unmap(struct registration *registration, struct gl_mapping *mapping, struct stream *stream) {
    WRITE_LOCK(&mapping->layout);
    TRY(resource_use(&registration->resource, stream->tracker));
    TRY(resource_join(&mapping->array.storage.resource, stream->tracker));
    TRY(DRIVER(cuGraphicsUnmapResources, 1, &registration->native, stream->native));
    registration->is_mapped = false;
    mapping->has_ended = true;
    return SN_OK;
}

sn_status sn_gl_unmap(sn_gl gl, sn_stream stream) {
    BEGIN();
    RESOLVE(gl, g, gl);
    RESOLVE(stream, s, stream);
    TRY(require_same_device("object", g->registration->resource.device, s));
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "unmap"));
    LOCK(&g->lock);
    if (!g->mapping)
        return fail(SN_INVALID_ARGUMENT, "the object is not mapped");
    TRY(unmap(g->registration, g->mapping, s));
    unref(TAKE(g->mapping));
    return SN_OK;
}
