/** @file
 * Ranges, marks and names for Nsight and other NVTX tools. Unless a tool is attached, nothing is loaded and they do
 * nothing. */
#ifndef SENNET_TRACE_H
#define SENNET_TRACE_H

#include <sennet/core.h>

/** Begins and ends a range that nests within this thread's others. Null text counts as empty. */
SN_EXPORT void sn_trace_push(const char *text);
SN_EXPORT void sn_trace_pop(void);

/** Begins a range that any thread may end. */
SN_EXPORT uint64_t sn_trace_begin(const char *text);
SN_EXPORT void sn_trace_end(uint64_t range);

/** Notes one moment. */
SN_EXPORT void sn_trace_mark(const char *text);

/** Each gives a name for the tool to show. */
SN_EXPORT void sn_trace_name_thread(const char *name);
SN_API sn_status sn_trace_name_stream(sn_stream stream, const char *name);
SN_API sn_status sn_trace_name_event(sn_event event, const char *name);

/** Tells a profiler that is waiting for it to start or stop collecting. */
SN_API sn_status sn_profiler_start(sn_device device);
SN_API sn_status sn_profiler_stop(sn_device device);

#endif
