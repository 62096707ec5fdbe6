#include "runtime/image/format.h"

#include "base/structs.h"

/* No device holds this many texels. The limit keeps sizes in bytes from overflowing. */
#define MAX_TEXELS (UINT64_C(1) << 40)

/* The driver's number for each element that a texel can hold, and 0 for the others. */
static const unsigned native_formats[] = {[SN_U8] = CU_AD_FORMAT_UNSIGNED_INT8,   [SN_I8] = CU_AD_FORMAT_SIGNED_INT8,
                                          [SN_U16] = CU_AD_FORMAT_UNSIGNED_INT16, [SN_I16] = CU_AD_FORMAT_SIGNED_INT16,
                                          [SN_U32] = CU_AD_FORMAT_UNSIGNED_INT32, [SN_I32] = CU_AD_FORMAT_SIGNED_INT32,
                                          [SN_F16] = CU_AD_FORMAT_HALF,           [SN_F32] = CU_AD_FORMAT_FLOAT};

sn_status format_read(const sn_format *format, sn_format *out) {
    REQUIRE(format);
    READ_STRUCT(sn_format, f, format);
    f.components = or_one(f.components);
    f.levels = or_one(f.levels);
    if ((size_t)f.element >= COUNT_OF(native_formats) || native_formats[f.element] == 0)
        return fail(SN_INVALID_ARGUMENT,
                    "a texel cannot hold element %d; use integers of up to 32 bits, SN_F16 or SN_F32", f.element);
    if (f.components != 1 && f.components != 2 && f.components != 4)
        return fail(SN_INVALID_ARGUMENT, "a texel has 1, 2 or 4 components, not %u", f.components);
    if (f.width == 0 || (f.depth > 0 && f.height == 0))
        return fail(SN_INVALID_ARGUMENT, "the format is %u x %u x %u; it needs a width, and for a depth a height",
                    f.width, f.height, f.depth);
    if ((uint64_t)f.width * or_one(f.height) > MAX_TEXELS / or_one(f.depth))
        return fail(SN_OUT_OF_MEMORY, "no device has room for %u x %u x %u texels", f.width, f.height, f.depth);
    if (f.levels > format_most_levels(f)) /* The driver would quietly make fewer. */
        return fail(SN_INVALID_ARGUMENT, "%u x %u x %u texels have at most %u levels, not %u", f.width, f.height,
                    f.depth, format_most_levels(f), f.levels);
    *out = f;
    return SN_OK;
}

sn_status format_from_driver(CUDA_ARRAY3D_DESCRIPTOR description, sn_format *out) {
    for (size_t i = 0; i < COUNT_OF(native_formats); i++)
        if (native_formats[i] != 0 && native_formats[i] == description.Format)
            return format_read(&(sn_format){sizeof *out, (sn_element)i, description.NumChannels,
                                            (uint32_t)description.Width, (uint32_t)description.Height,
                                            (uint32_t)description.Depth},
                               out);
    return fail(SN_UNSUPPORTED, "no sn_element is the driver's format 0x%x; use plain integers or floats",
                description.Format);
}

CUDA_ARRAY3D_DESCRIPTOR format_to_driver(sn_format format, unsigned flags) {
    return (CUDA_ARRAY3D_DESCRIPTOR){format.width,      format.height, format.depth, native_formats[format.element],
                                     format.components, flags};
}

unsigned format_most_levels(sn_format format) {
    return MAX_LEVELS - (unsigned)__builtin_clz(format.width | format.height | format.depth);
}

static uint32_t halve(uint32_t side, unsigned times) {
    return side ? or_one(side >> times) : 0;
}

sn_status format_of_level(sn_format format, unsigned level, sn_format *out) {
    if (level >= format.levels)
        return fail(SN_OUT_OF_RANGE, "there is no level %u; the array has %u (from 0)", level, format.levels);
    *out = (sn_format){sizeof format,
                       format.element,
                       format.components,
                       halve(format.width, level),
                       halve(format.height, level),
                       halve(format.depth, level),
                       1};
    return SN_OK;
}

size_t texel_size(sn_format format) {
    return sn_element_size(format.element) * format.components;
}

sn_extent format_extent(sn_format format) {
    return (sn_extent){format.width * texel_size(format), or_one(format.height), or_one(format.depth)};
}

size_t format_size(sn_format format) {
    sn_extent extent = format_extent(format);
    return extent.width * extent.height * extent.depth;
}
