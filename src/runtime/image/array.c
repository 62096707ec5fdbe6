/* Arrays. An imported array must be a mipmapped one to the driver, so sennet makes all its arrays that way, even those
 * with one level. */
#include "runtime/image/array.h"

#include "runtime/memory/pressure.h"

static void retire(struct resource *resource, enum outcome outcome) {
    struct array *array = (struct array *)resource;
    if (array->native)
        driver.cuMipmappedArrayDestroy(array->native);
    storage_free(&array->storage);
}

const struct storage_type array_type = {{RESOURCE_OBJECT, .retire = retire}, .admit = admit_no_peers};

sn_status array_find_levels(struct array *array) {
    array->storage.resource.stalls = true;
    for (unsigned level = 0; level < array->format.levels; level++)
        TRY(DRIVER(cuMipmappedArrayGetLevel, &array->levels[level], array->native, level));
    return SN_OK;
}

sn_status array_open(struct array *array, bool read_only, sn_array *out) {
    return handle_open(KIND_array, array, (struct view){0, format_size(array->format), read_only}, &out->id);
}

sn_status sn_array_create(sn_device device, const sn_format *format, const sn_array_options *options, sn_array *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_DEVICE(d, device);
    sn_format f;
    TRY(format_read(format, &f));
    READ_STRUCT(sn_array_options, chosen, options);
    if (chosen.gather && (f.height == 0 || f.depth > 0))
        return fail(SN_INVALID_ARGUMENT, "only an array of two dimensions can be gathered from");
    ENTER(d);
    NEW_STORAGE(array, array, &array_type, d);
    array->format = f;
    CUDA_ARRAY3D_DESCRIPTOR description =
        format_to_driver(f, CUDA_ARRAY3D_SURFACE_LDST | (chosen.gather ? CUDA_ARRAY3D_TEXTURE_GATHER : 0));
    sn_status status = DRIVER_ALLOCATE(d, cuMipmappedArrayCreate, &array->native, &description, f.levels);
    TRY(BLAME_ARGUMENT(status, "; a side of %u x %u x %u is longer than the device allows", f.width, f.height,
                       f.depth));
    TRY(array_find_levels(array));
    return array_open(TAKE(array), false, out);
}

sn_status sn_array_release(sn_array array) {
    return RELEASE(array, array);
}

sn_status sn_array_describe(sn_array array, sn_format *format) {
    BEGIN_WITH_STRUCT(sn_format, format);
    RESOLVE(array, a, array);
    WRITE_STRUCT(format, a->format);
    return SN_OK;
}

sn_status sn_array_native(sn_array array, unsigned level, sn_stream used_on, void **out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE_ARRAY(a, array);
    RESOLVE(stream, s, used_on);
    TRY(format_of_level(a->format, level, &(sn_format){0}));
    TRY(span_lend(&a_span, s));
    *out = a->levels[level];
    return SN_OK;
}
