/* Stand-ins for the driver's arrays, textures, interop and green contexts, so that their lifetimes and checks are
 * tested without a GPU. They move no texel. Each object is really an event or an allocation, and each call makes one
 * of the software device's, so that leaks are counted and failures can be injected. */
#pragma once

#include "harness.h"

#define FORMAT(...) OPTIONS(sn_format, __VA_ARGS__)
#define SAMPLING(...) OPTIONS(sn_texture_options, __VA_ARGS__)
#define WHOLE_LEVEL ((sn_region){0})
#define PACKED ((sn_layout){0})

enum { GL_2D = 0x0de1 };

extern struct stand_in {
    int reuses_refused, reused; /* a refused import closes its descriptor, and a copy of the first takes that number */
    atomic_int arrays, texture_objects, semaphores, registrations, mappings, partitions; /* that are alive */
    bool refuses_imports, lacks_gl_context;
    CUDA_MEMCPY3D copy; /* the latest with an array */
} stand_in;

/* They present 32 multiprocessors in steps of 8, OpenGL buffers of 1 KiB, and images of 8 x 8 texels in two levels. */
void use_stand_ins(void);
bool has_stand_in(const char *call);

/* Registers and unregisters until every OpenGL object that was released has gone. */
void finish_gl_releases(void);
