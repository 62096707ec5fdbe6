/* NVTX has no library to link to. A profiler names its own library in the environment, and that fills in a table of
 * callbacks for each NVTX module. */
#include <dlfcn.h>
#include <sennet/trace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/core/event.h"
#include "runtime/core/stream.h"

enum { CALLBACKS_TABLE = 1, VERSION_TABLE = 3, NVTX_VERSION = 3 };
enum { CORE = 1, CUDA = 2, MODULE_COUNT = 7, MOST_CALLBACKS = 16 };
enum { MARK = 2, RANGE_START = 5, RANGE_END = 7, RANGE_PUSH = 9, RANGE_POP = 11, NAME_THREAD = 14 }; /* of CORE */
enum { NAME_STREAM = 5, NAME_EVENT = 7 };                                                            /* of CUDA */

typedef void (*callback)(void);
static callback callbacks[MODULE_COUNT][MOST_CALLBACKS], *slots[MODULE_COUNT][MOST_CALLBACKS + 1];

static int get_module(unsigned module, callback ***table, unsigned *size) {
    static const unsigned counts[MODULE_COUNT] = {0, 16, 9, 15, 7, 16, 7};
    if (module == 0 || module >= MODULE_COUNT)
        return 0;
    for (size_t i = 1; i < counts[module]; i++)
        slots[module][i] = &callbacks[module][i];
    if (table)
        *table = slots[module];
    if (size)
        *size = counts[module];
    return 1;
}

static void ignore_version(uint32_t version) {}

static const void *get_table(uint32_t which) {
    static const struct {
        size_t size;
        int (*get_module)(unsigned, callback ***, unsigned *);
    } modules = {sizeof modules, get_module};
    static const struct {
        size_t size;
        uint32_t version, unused;
        void (*set_tools_version)(uint32_t);
    } version = {sizeof version, NVTX_VERSION, 0, ignore_version};
    return which == CALLBACKS_TABLE ? (const void *)&modules : which == VERSION_TABLE ? &version : NULL;
}

static void attach_tool(void) {
    const char *path = secure_getenv("NVTX_INJECTION64_PATH");
    void *tool = path && *path ? dlopen(path, RTLD_LAZY) : NULL,
         *symbol = tool ? dlsym(tool, "InitializeInjectionNvtx2") : NULL;
    int (*initialize)(const void *(*)(uint32_t));
    memcpy(&initialize, &symbol, sizeof initialize);
    if (initialize && !initialize(get_table))
        memset(callbacks, 0, sizeof callbacks);
}

static callback find(unsigned module, unsigned which) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach_tool);
    return callbacks[module][which];
}

/* Calls the profiler's callback, if it has set one, as a function of the given type. */
#define TELL(module, which, result, parameters, ...) \
    (find(module, which) ? ((result(*) parameters)find(module, which))(__VA_ARGS__) : (result)0)

void sn_trace_push(const char *text) {
    TELL(CORE, RANGE_PUSH, int, (const char *), text ? text : "");
}

void sn_trace_pop(void) {
    if (find(CORE, RANGE_POP))
        ((int (*)(void))find(CORE, RANGE_POP))();
}

uint64_t sn_trace_begin(const char *text) {
    return TELL(CORE, RANGE_START, uint64_t, (const char *), text ? text : "");
}

void sn_trace_end(uint64_t range) {
    TELL(CORE, RANGE_END, void, (uint64_t), range);
}

void sn_trace_mark(const char *text) {
    TELL(CORE, MARK, void, (const char *), text ? text : "");
}

void sn_trace_name_thread(const char *name) {
    TELL(CORE, NAME_THREAD, void, (uint32_t, const char *), (uint32_t)syscall(SYS_gettid), name ? name : "");
}

sn_status sn_trace_name_stream(sn_stream stream, const char *name) {
    BEGIN();
    RESOLVE(stream, s, stream);
    REQUIRE(name);
    ENTER_TO_QUEUE(s->device);
    TELL(CUDA, NAME_STREAM, void, (void *, const char *), s->native, name);
    return SN_OK;
}

sn_status sn_trace_name_event(sn_event event, const char *name) {
    BEGIN();
    RESOLVE(event, e, event);
    REQUIRE(name);
    TELL(CUDA, NAME_EVENT, void, (void *, const char *), e->native, name);
    return SN_OK;
}

static sn_status tell_profiler(sn_device device, bool start) {
    RESOLVE_DEVICE(d, device);
    ENTER(d);
    CUresult (*call)(void) = start ? driver.cuProfilerStart : driver.cuProfilerStop;
    return call ? driver_check(call(), start ? "cuProfilerStart" : "cuProfilerStop")
                : SN_OK; /* A driver without these calls has no profiler. */
}

sn_status sn_profiler_start(sn_device device) {
    BEGIN();
    return tell_profiler(device, true);
}

sn_status sn_profiler_stop(sn_device device) {
    BEGIN();
    return tell_profiler(device, false);
}
