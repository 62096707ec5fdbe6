/* Holds our constants, pinned signatures and layouts against the toolkit's headers. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <stddef.h>
#include <stdio.h>

#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
#include "driver/constants.h"

#define CALL(need, name, version, ...) \
    _Static_assert(__builtin_types_compatible_p(PFN_##name##_v##version, CUresult(*)(__VA_ARGS__)), #name);
#include "driver/calls.h"

#define LAYOUTS toolkit_layouts
#include "layouts.c" // NOLINT(bugprone-suspicious-include)

extern const struct layout our_layouts[];

int main(void) {
    int wrong = 0;
    for (const struct layout *ours = our_layouts, *theirs = toolkit_layouts; ours->what; ours++, theirs++)
        if (ours->values[0] != theirs->values[0] || ours->values[1] != theirs->values[1])
            wrong = printf("%s: ours has %zu and %zu, the toolkit's %zu and %zu\n", ours->what, ours->values[0],
                           ours->values[1], theirs->values[0], theirs->values[1]);
    return wrong != 0;
}
