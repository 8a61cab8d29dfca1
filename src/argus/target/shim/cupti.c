// The subscription to CUPTI: driver calls, resources, and the GPU's activity.
#include "shim.h"

#define BUFFER_BYTES (4 << 20)
#define MOST_CALLBACKS 2048
#define MOST_CONTEXTS 64
#define DRAIN_S 3

typedef enum {
    PLAIN = 1,
    MOVING,
    LAUNCHING,
    REPLAYING,
    INSTANTIATING,
    UPDATING,
    DESTROYING,
    CAPTURING,
    CAPTURED,
    LOADING,
    LOADING_FILE,
    STARTING,
    STOPPING,
    ALLOCATING,
    FREEING,
    FREEING_IN_ORDER,
    UNMAPPING,
    // The timeline has no use for these.
    NEEDING_MEMORY,
    CLOSING,
    BLOCKING_A_STREAM
} Role;

// The first prefix that fits holds. A role of 0 isn't followed.
static const struct {
    const char *prefix;
    Role role;
} roles[] = {
    {"cuLaunchCooperativeKernelMulti", PLAIN},
    {"cuLaunchKernel", LAUNCHING},
    {"cuLaunchCooperativeKernel", LAUNCHING},
    {"cuGraphLaunch", REPLAYING},
    {"cuGraphInstantiate", INSTANTIATING},
    {"cuGraphExecDestroy", DESTROYING},
    {"cuGraphExecGet", 0},
    {"cuGraphExec", UPDATING},
    {"cuGraphNodeSetEnabled", UPDATING},
    {"cuStreamBeginCapture", CAPTURING},
    {"cuStreamBeginRecapture", CAPTURING},
    {"cuStreamEndCapture", CAPTURED},
    {"cuProfilerStart", STARTING},
    {"cuProfilerStop", STOPPING},
    {"cuModuleLoadData", LOADING},
    {"cuModuleLoadFat", LOADING},
    {"cuModuleLoad", LOADING_FILE},
    {"cuLibraryLoad", PLAIN},
    {"cuLinkComplete", PLAIN},
    {"cuMemcpy", MOVING},
    {"cuMemset", MOVING},
    {"cuMemAllocHost", PLAIN},
    {"cuMemAlloc", ALLOCATING},
    {"cuMemFreeHost", PLAIN},
    {"cuMemFreeAsync", FREEING_IN_ORDER},
    {"cuMemFree", FREEING},
    {"cuMemCreate", ALLOCATING},
    {"cuMemMap", PLAIN},
    {"cuMemUnmap", UNMAPPING},
    {"cuMemRelease", PLAIN},
    {"cuMemSetAccess", UNMAPPING},
    {"cuMemGetInfo", NEEDING_MEMORY},
    {"cuArrayCreate", NEEDING_MEMORY},
    {"cuArray3DCreate", NEEDING_MEMORY},
    {"cuMipmappedArrayCreate", NEEDING_MEMORY},
    {"cuCtxCreate", NEEDING_MEMORY},
    {"cuCtxSetLimit", NEEDING_MEMORY},
    {"cuDevicePrimaryCtxRetain", NEEDING_MEMORY},
    {"cuIpcCloseMemHandle", CLOSING},
    {"cuLaunchHostFunc", BLOCKING_A_STREAM},
    {"cuStreamAddCallback", BLOCKING_A_STREAM},
    {"cuStreamWaitValue", BLOCKING_A_STREAM},
    {"cuStreamBatchMemOp", BLOCKING_A_STREAM},
    {"cuWaitExternalSemaphores", BLOCKING_A_STREAM},
    {"cuMemHostAlloc", PLAIN},
    {"cuMemHostRegister", PLAIN},
    {"cuCtxSynchronize", PLAIN},
    {"cuStreamSynchronize", PLAIN},
    {"cuEventSynchronize", PLAIN},
    {"cuStreamWaitEvent", PLAIN},
};
static const CUpti_ActivityKind kinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
};
static const char *const directions[] = {"unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                         "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};

bool records_timeline;
const char *cupti_path;
static void *library;
static CUpti_SubscriberHandle subscriber;
static bool has_yielded;
static Role role_of[MOST_CALLBACKS];
static uint32_t name_of[MOST_CALLBACKS];
static CUcontext contexts[MOST_CONTEXTS];
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static __thread bool made_node, loads_variant;
static uint32_t last_collected;

void *cupti_function(const char *name) { return dlsym(library, name); }

const char *cupti_status(CUptiResult status) {
    const char *name = "an unknown error";
    CUPTI(cuptiGetResultString, status, &name);
    return name;
}

uint64_t node_id(CUgraphNode node) {
    uint64_t id = 0;
    CUPTI(cuptiGetGraphNodeId, node, &id);
    return id;
}

static void buffer_wanted(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

// A server that runs for hours outside the bounds mustn't fill the disk.
static void log_activity(Record record) {
    if (record.path == OWN_PATH) record.kind = OWN_NODE, record.path = 0;
    if (argus_collecting() || record.correlation <= last_collected) log_write(record);
}

#define LOG_ACTIVITY(kind, name, each, size)                                                                           \
    log_activity((Record){kind, intern(name), path_of_node(each->graphNodeId), each->deviceId, each->start, each->end, \
                          each->correlationId, each->streamId, size, each->graphNodeId})

static void buffer_full(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid_bytes) {
    __typeof__(&cuptiActivityGetNextRecord) next = dlsym(library, "cuptiActivityGetNextRecord");
    for (CUpti_Activity *activity = NULL; valid_bytes && !next(buffer, valid_bytes, &activity);) {
        const CUpti_ActivityKernel9 *kernel = (void *)activity;
        const CUpti_ActivityMemcpy6 *copy = (void *)activity;
        const CUpti_ActivityMemcpyPtoP4 *peer = (void *)activity;
        const CUpti_ActivityMemset4 *fill = (void *)activity;
        if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            LOG_ACTIVITY(KERNEL, kernel->name, kernel, site_of_node(kernel->graphNodeId));
        if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) LOG_ACTIVITY(COPY, "PtoP", peer, peer->bytes);
        if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) LOG_ACTIVITY(MEMSET, "memset", fill, fill->bytes);
        if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
            bool is_known = copy->copyKind < sizeof directions / sizeof *directions;
            LOG_ACTIVITY(COPY, directions[is_known ? copy->copyKind : 0], copy, copy->bytes);
        }
    }
    size_t dropped = 0;
    if (!CUPTI(cuptiActivityGetNumDroppedRecords, context, stream, &dropped) && dropped)
        log_write((Record){DROPPED, .size_bytes = dropped});
    free(buffer);
}

static void replace_context(CUcontext old, CUcontext new) {
    lock();
    bool is_known = false;
    for (int at = 0; at < MOST_CONTEXTS; at++) is_known |= new && contexts[at] == new;
    for (int at = 0; at < MOST_CONTEXTS && !is_known; at++)
        if ((is_known = contexts[at] == old)) contexts[at] = new;
    unlock();
}

static void resource_changed(CUpti_CallbackId id, const CUpti_ResourceData *resource) {
    if (!resource) return;  // as at the end of cuInit
    const CUpti_GraphData *graph = resource->resourceDescriptor;
    if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED && !loads_variant) module_loaded(resource->resourceDescriptor);
    if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) module_unloading(resource->resourceDescriptor), code_unloaded();
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
        sampling_end(resource->context), replace_context(resource->context, NULL);
    if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) node_cloned(graph->node, graph->originalNode);
    if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED && !own_depth) made_node = true, node_created(graph->node);
}

// These hold whether or not Argus is collecting: its copies and variants may still be queued.
static void guard(Role role, const CUpti_CallbackData *call) {
    const uint64_t *words = call->functionParams;
    if (role == ALLOCATING) allocation_begins(strstr(call->functionName, "Pitch") ? words[2] * words[3] : words[1], true);
    if (role == LOADING || role == LOADING_FILE || role == INSTANTIATING) allocation_begins(0, true);
    if (role == NEEDING_MEMORY) allocation_begins(0, false);
    if (role == FREEING || role == CLOSING) free_begins(words[0], 0, NULL);
    if (role == FREEING_IN_ORDER) free_begins(words[0], 0, &(CUstream){stream_of(call, (CUstream)words[1])});
    if (role == UNMAPPING) free_begins(words[0], words[1], NULL);
    if (role == LAUNCHING || role == REPLAYING || role == MOVING || role == CAPTURING || role == BLOCKING_A_STREAM)
        work_begins();
}

static void call_begins(Role role, const CUpti_CallbackData *call) {
    void *const *parameters = call->functionParams;
    if (call->context && call->context != contexts[0]) replace_context(NULL, call->context);
    made_node = false, call_site = 0;
    if (role == STARTING) argus_start();
    if (role == STOPPING) argus_stop();
    bool is_collected = argus_collecting();
    *call->correlationData = is_collected && role < NEEDING_MEMORY ? now_ns() : 0;
    if (role == LAUNCHING && is_collected) launch_begins(call);
    if (role == MOVING && is_collected) copy_begins(intern(call->functionName));
    if (role == REPLAYING) graph_launch_begins(call);
    if (role == UPDATING || role == DESTROYING) graph_changed(parameters[0], role == DESTROYING);
    if (role == LOADING || role == LOADING_FILE) module_call_begins();
    guard(role, call);
    lock();
    if (is_collected && call->correlationId > last_collected) last_collected = call->correlationId;
    unlock();
}

static void call_ends(CUpti_CallbackId id, Role role, const CUpti_CallbackData *call) {
    void *const *parameters = call->functionParams;
    bool failed = *(CUresult *)call->functionReturnValue;
    if (role == CAPTURING && !failed) capture_changed(1);
    work_ends();
    if (role == FREEING || role == FREEING_IN_ORDER || role == UNMAPPING || role == CLOSING) free_ends();
    if (role == LAUNCHING || role == REPLAYING) launch_ends(failed);
    if (records_timeline && *call->correlationData) {
        RecordKind kind = failed || (made_node && role != INSTANTIATING) ? IDLE_CALL : CALL;
        log_write((Record){kind, name_of[id], argus_path(), thread_id(), *call->correlationData, now_ns(),
                           call->correlationId, .size_bytes = call_site});
    }
    if (role == CAPTURED) capture_changed(-1);
    if (failed) return;
    if (role == INSTANTIATING) graph_instantiated(*(CUgraphExec *)parameters[0], parameters[1]);
    if (role == LOADING || role == LOADING_FILE)
        module_call_ended(*(CUmodule *)parameters[0], role == LOADING_FILE ? parameters[1] : NULL);
}

// Argus's other calls may load one of the program's modules, which the driver had put off.
static void own_call(Role role, const CUpti_CallbackData *call) {
    bool begins = call->callbackSite == CUPTI_API_ENTER;
    loads_variant = begins && role == LOADING;
    if (begins && records_timeline && argus_collecting())
        log_write((Record){OWN_CALL, .correlation = call->correlationId});
}

static void called_back(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    const CUpti_CallbackData *call = data;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) resource_changed(id, data);
    else if (own_depth) own_call(role_of[id], call);
    else if (call->callbackSite == CUPTI_API_ENTER) call_begins(role_of[id], call);
    else call_ends(id, role_of[id], call);
}

static void follow(CUpti_CallbackId id, const char *name) {
    for (size_t at = 0; at < sizeof roles / sizeof *roles; at++) {
        if (strncmp(name, roles[at].prefix, strlen(roles[at].prefix))) continue;
        name_of[id] = intern(name);
        if ((role_of[id] = roles[at].role)) CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
        return;
    }
}

static int refused(CUptiResult status) {
    if (status) argus_problem(cupti_status(status));
    return status;
}

int argus_subscribe(void) {
    if (subscriber || has_yielded || !cupti_path) return -1;
    // A copy that is loaded already, as PyTorch's is, keeps a second one of its name from being loaded.
    const char *file = strrchr(cupti_path, '/');
    if (!library && file) library = dlopen(file + 1, RTLD_NOW | RTLD_NOLOAD);
    if (!library && !(library = dlopen(cupti_path, RTLD_NOW))) return argus_problem(dlerror()), -1;
    CUpti_SubscriberHandle handle;
    if (refused(CUPTI(cuptiSubscribe, &handle, called_back, NULL))) return -1;
    subscriber = handle;
    last_collected = 0;
    CUPTI(cuptiEnableDomain, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE);
    const char *name;
    for (CUpti_CallbackId id = 1; id < MOST_CALLBACKS; id++)
        if (!CUPTI(cuptiGetCallbackName, CUPTI_CB_DOMAIN_DRIVER_API, id, &name) && name) follow(id, name);
    bounds_watch();
    if (!records_timeline || refused(CUPTI(cuptiActivityRegisterTimestampCallback, now_ns))) return 0;
    if (refused(CUPTI(cuptiActivityRegisterCallbacks, buffer_wanted, buffer_full))) return 0;
    for (size_t at = 0; at < sizeof kinds / sizeof *kinds && !refused(CUPTI(cuptiActivityEnable, kinds[at]));) at++;
    return 0;
}

static void *drain(void *unused) {
    own_depth++;
    for (int at = 0; at < MOST_CONTEXTS; at++)
        if (contexts[at] && !((CUresult (*)(CUcontext))driver_function("cuCtxSetCurrent"))(contexts[at]))
            ((CUresult (*)(void))driver_function("cuCtxSynchronize"))();
    return NULL;
}

// Work has a record once it has finished, and a copy must land before its process ends.
// The wait is on another thread, because some kernels never finish.
void cupti_flush(bool everything) {
    pthread_mutex_lock(&flushing);
    pthread_t thread;
    bool drains = subscriber && everything && !argus_capturing() && (records_timeline || memory_is_awaited());
    if (drains && !pthread_create(&thread, NULL, drain, NULL)) {
        struct timespec limit = {time(NULL) + DRAIN_S};
        if (pthread_timedjoin_np(thread, NULL, &limit)) pthread_detach(thread);
    }
    if (subscriber && records_timeline) CUPTI(cuptiActivityFlushAll, everything ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    pthread_mutex_unlock(&flushing);
}

static void disable_activities(void) {
    for (size_t at = 0; records_timeline && at < sizeof kinds / sizeof *kinds; at++)
        CUPTI(cuptiActivityDisable, kinds[at]);
}

void cupti_rest(void) {
    pthread_mutex_lock(&flushing);
    if (subscriber) disable_activities(), CUPTI(cuptiEnableAllDomains, 0, subscriber);
    pthread_mutex_unlock(&flushing);
}

void argus_unsubscribe(void) {
    sampling_end(NULL);
    pthread_mutex_lock(&flushing);
    if (subscriber) {
        disable_activities();
        if (records_timeline) CUPTI(cuptiActivityRegisterTimestampCallback, NULL);
        CUPTI(cuptiUnsubscribe, subscriber);
        CUPTI(cuptiFinalize);  // until then another copy of CUPTI can't subscribe
        subscriber = NULL;
        memset(contexts, 0, sizeof contexts);
    }
    pthread_mutex_unlock(&flushing);
}

// A process has one subscriber, and the program's own profiler comes first.
EXPORT void argus_yield(const char *profiler) {
    if (has_yielded || !cupti_path) return;
    has_yielded = true;
    steps_log_describing();
    log_write((Record){STOPPED, intern(profiler), .start_ns = now_ns()});
    cupti_flush(true);
    argus_unsubscribe();
    records_timeline = false;
}

EXPORT int argus_is_subscribed(void) { return subscriber != NULL; }

void cupti_forget_parent(void) {
    subscriber = NULL;
    has_yielded = false;
    flushing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
