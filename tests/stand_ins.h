/* Stand-ins for the driver's arrays, textures, interop and green contexts, so that their lifetimes and checks are
 * tested without a GPU. They copy no texels. Each object is really an event or an allocation, and each stand-in
 * makes a call to the software device, so that leaks are found and failures can be injected. */
#pragma once

#include "harness.h"

#define FORMAT(...) OPTIONS(sn_format, __VA_ARGS__)
#define SAMPLING(...) OPTIONS(sn_texture_options, __VA_ARGS__)
#define WHOLE_LEVEL ((sn_region){0})
#define PACKED ((sn_layout){0})

enum { GL_2D = 0x0de1 };

extern struct stand_in {
    /* If `reuses_refused` is a descriptor, a refused import closes its own descriptor and copies that one to the same
     * number, as another thread might. The number is stored in `reused`. */
    int reuses_refused, reused;
    atomic_int arrays, texture_objects, semaphores, registrations, mappings, partitions; /* how many are alive */
    bool refuses_imports, lacks_gl_context;
    CUDA_MEMCPY3D copy; /* the latest copy to or from an array */
} stand_in;

/* Installs the stand-ins. They present 32 multiprocessors in steps of 8, OpenGL buffers of 1 KiB, and OpenGL images of
 * 8 x 8 texels in two levels. */
void use_stand_ins(void);
bool has_stand_in(const char *call);

/* Registers and unregisters until every OpenGL object that was released has gone. */
void finish_gl_releases(void);
