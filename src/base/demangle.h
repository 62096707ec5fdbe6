/* Turning a kernel's symbol back into the name that its source has. */
#pragma once

#include "base/status.h"

/* The parts of a name, spelled as c++filt spells them. A part that cannot be decoded is null, and so are those after
 * it. A symbol that is not mangled is all `name`. */
struct demangled {
    const char *name;       /* "ns::scale" */
    const char *arguments;  /* "<float>", or "" if it is not a template */
    const char *parameters; /* "(float*, float)" */
};

/* The bytes of room that the longest names need. A longer one loses its last parts. */
enum { DEMANGLING_ROOM = 1 << 20 };

/* The parts point into `symbol` and `room`. */
struct demangled demangle(const char *symbol, char room[DEMANGLING_ROOM]);

/* Writes a kernel's name for messages: demangled, without its parameters, and cut to fit. */
sn_status short_name(const char *symbol, char *out, size_t capacity);
