/* The later signatures of calls that the software device has, as NEWER_CALL(name, version, parameters...).
 *
 * sennet uses only the signatures in driver/calls.h, but sn_driver_lookup lets a program ask for any version. List the
 * versions of one call in rising order. A test checks each line against the toolkit's headers. */
// clang-format off
NEWER_CALL(cuCtxCreate, 11040, CUcontext *out, CUexecAffinityParam *affinities, int count, unsigned flags, CUdevice device)
NEWER_CALL(cuCtxCreate, 12050, CUcontext *out, CUctxCreateParams *parameters, unsigned flags, CUdevice device)
NEWER_CALL(cuCtxGetDevice, 13000, CUdevice *out, CUcontext context)
NEWER_CALL(cuCtxSynchronize, 13000, CUcontext context)
NEWER_CALL(cuStreamGetCtx, 12050, CUstream stream, CUcontext *out, CUgreenCtx *green)
NEWER_CALL(cuStreamGetCaptureInfo, 11030, CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
NEWER_CALL(cuStreamGetCaptureInfo, 12030, CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph, const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count)
