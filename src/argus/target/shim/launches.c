// Launches of kernels and graphs. The agent is asked once about each, and told of those that it watches.
// The driver reads a call's arguments after CUPTI's callback has returned, so another launch can take its place.
#include "shim.h"

#include <cupti.h>
#include <execinfo.h>

// An entry of `known`: this bit, the verdict, and how many launches it counts as.
#define KNOWN (1ull << 31)
#define LAUNCHES_AT 32

static Map known, muted, muted_counts, node_paths, node_sites, graph_orders;
static int captures;
static uint64_t unloads;
static uint32_t capture_path;
static __thread int autotuning;
static __thread bool is_followed;
__thread uint32_t call_site;

// The driver runs the launches of one graph in turn, on whatever streams. It doesn't know that another stands in for it.
typedef struct {
    CUevent ended;
    bool was_substituted;
} Order;
static __thread Order *launching;
static __thread CUstream launching_on;

EXPORT void argus_autotuning(int by) { autotuning += by; }

void launches_unmute(void) {
    map_clear(&muted);
    map_clear(&muted_counts);
}

int argus_capturing(void) { return captures; }

// For an agent that takes over from another.
void launches_forget(void) {
    launches_unmute();
    map_clear(&known);
    map_clear(&graph_orders);
}

// The driver gives a function's handle out again once its module is unloaded.
void code_unloaded(void) { __atomic_add_fetch(&unloads, 1, __ATOMIC_SEQ_CST); }

// The file whose code made the call that is being reported.
EXPORT const char *argus_caller(void) {
    void *frames[64];
    int depth = backtrace(frames, sizeof frames / sizeof *frames);
    const char *caller = "";
    bool in_driver = false;
    for (int at = 0; at < depth && !*caller; at++) {
        Dl_info place;
        if (!dladdr(frames[at], &place) || !place.dli_fname) continue;
        if (strstr(place.dli_fname, "libcuda.so") || strstr(place.dli_fname, "libcudart.so")) in_driver = true;
        else if (in_driver) caller = place.dli_fname;
    }
    return caller;
}

CUstream stream_of(const CUpti_CallbackData *call, CUstream stream) {
    return !stream && strstr(call->functionName, "_ptsz") ? CU_STREAM_PER_THREAD : stream;
}

bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status;
    return captures && (DRIVER(cuStreamIsCapturing, stream, &status) || status);
}

// A counter is a kernel's name, or a graph's handle.
void argus_report_muted(void) {
    lock();
    Map counts = muted_counts;
    muted_counts = (Map){0};
    unlock();
    for (uint64_t slot = 0; slot < counts.capacity; slot++) {
        uint64_t counter = counts.keys[slot];
        bool is_name = counter <= UINT32_MAX && *argus_name(counter);
        if (counter) ask_agent(&(Event){MUTED, is_name ? counter : 0, .handle = counter, .muted = counts.values[slot]});
    }
    map_clear(&counts);
}

// Muted launches are only counted. The agent hears of them before the next that it has to number.
static void tell(Event *event, uint64_t subject, uint64_t counter) {
    lock();
    bool is_muted = map_get(&muted, subject);
    if (is_muted) map_put(&muted_counts, counter, map_get(&muted_counts, counter) + 1);
    unlock();
    if (is_muted) return;
    argus_report_muted();
    for (ask_agent(event); event->verdict & RETRY; ask_agent(event)) event->verdict = 0, usleep(POLL_US);
    if (event->verdict & MUTE) map_put(&muted, subject, 1);
    is_followed = event->verdict & FOLLOW;
}

static Event described(const CUpti_CallbackData *call, bool is_extended) {
    const cuLaunchKernel_params *plain = call->functionParams;
    const cuLaunchKernelEx_params *extended = call->functionParams;
    if (is_extended) {
        const CUlaunchConfig *config = extended->config;
        return (Event){
            .handle = (uint64_t)extended->f,
            .stream = (uint64_t)stream_of(call, config->hStream),
            .shared_bytes = config->sharedMemBytes,
            .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
            .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
            .parameters = (uint64_t)extended->kernelParams,
            .extra = (uint64_t)extended->extra,
            .attributes = (uint64_t)config->attrs,
            .attribute_count = config->numAttrs,
        };
    }
    bool is_cooperative = strstr(call->functionName, "Cooperative");  // it has no `extra`
    return (Event){
        .handle = (uint64_t)plain->f,
        .stream = (uint64_t)stream_of(call, plain->hStream),
        .shared_bytes = plain->sharedMemBytes,
        .grid = {plain->gridDimX, plain->gridDimY, plain->gridDimZ},
        .block = {plain->blockDimX, plain->blockDimY, plain->blockDimZ},
        .parameters = (uint64_t)plain->kernelParams,
        .extra = is_cooperative ? 0 : (uint64_t)plain->extra,
        .cooperative = is_cooperative,
    };
}

void copy_begins(uint32_t name) { call_site = captures ? 0 : steps_site(name, false); }

// Samples are wanted of kernels whose launches aren't copied.
static void step_goes_on(const CUpti_CallbackData *call, uint64_t key, bool is_copied, bool is_graph) {
    if (autotuning) return;
    sampling_before(call->context, key, !is_copied);
    call_site = steps_site(key, is_graph);
}

// A launch that is captured doesn't run.
void launch_begins(const CUpti_CallbackData *call) {
    bool is_extended = strstr(call->functionName, "KernelEx");
    if (is_extended && !((const cuLaunchKernelEx_params *)call->functionParams)->config) return;
    Event event = described(call, is_extended);
    if (is_capturing((CUstream)event.stream)) {
        call_site = steps_site_of_node();
        return;
    }
    event.name = intern(call->symbolName);
    event.autotuning = autotuning;
    event.unloads = unloads;
    uint64_t function = mixed(mixed(event.handle, event.name), event.unloads), entry = map_get(&known, function);
    if (!entry) {
        Event asked = {FUNCTION, event.name, .handle = event.handle, .unloads = event.unloads};
        ask_agent(&asked);
        map_put(&known, function, entry = KNOWN | asked.verdict | asked.launches << LAUNCHES_AT);
    }
    step_goes_on(call, mixed(1, event.name), entry & COPIED, false);
    if (entry & WATCH) {
        event.kind = LAUNCH;
        event.path = argus_path();
        uint64_t subject = mixed(mixed(mixed(function, event.path), event.stream), event.shared_bytes);
        for (int axis = 0; axis < 3; axis++) subject = mixed(mixed(subject, event.grid[axis]), event.block[axis]);
        tell(&event, mixed(subject, autotuning), event.name);
        void *parameters = (void *)call->functionParams;
        if (event.verdict & SUBSTITUTE)
            *(is_extended ? &((cuLaunchKernelEx_params *)parameters)->f : &((cuLaunchKernel_params *)parameters)->f) =
                (CUfunction)event.substitute;
    }
    if (!autotuning) bounds_count_launches(entry >> LAUNCHES_AT);
}

void launch_ends(bool failed) {
    if (is_followed) ask_agent(&(Event){LAUNCHED, .failed = failed});
    if (launching && !failed) DRIVER(cuEventRecord, launching->ended, launching_on);
    is_followed = false, launching = NULL;
}

void graph_instantiated(CUgraphExec exec, CUgraph graph) {
    Event event = {GRAPH, .handle = (uint64_t)exec, .graph = (uint64_t)graph, .unloads = unloads};
    ask_agent(&event);
    Order *order = event.verdict & WATCH ? calloc(1, sizeof *order) : NULL;
    if (order && !DRIVER(cuEventCreate, &order->ended, CU_EVENT_DISABLE_TIMING))
        map_put(&graph_orders, event.handle, (uint64_t)order);
    else free(order), map_put(&graph_orders, event.handle, event.verdict = 0);
    static uint64_t serial;  // a later graph may get the same handle
    map_put(&known, event.handle, KNOWN | event.verdict | ++serial % (1 << 20) << 8 | event.launches << LAUNCHES_AT);
}

void graph_changed(CUgraphExec exec, bool destroyed) {
    uint64_t entry = map_get(&known, (uint64_t)exec);
    map_put(&known, (uint64_t)exec, destroyed ? 0 : entry & ~(uint64_t)WATCH);
    Order *order = (Order *)map_get(&graph_orders, (uint64_t)exec);
    if (order && destroyed) map_put(&graph_orders, (uint64_t)exec, 0), DRIVER(cuEventDestroy_v2, order->ended), free(order);
    if (!(entry & WATCH)) return;
    argus_report_muted();
    ask_agent(&(Event){destroyed ? GRAPH_DESTROYED : GRAPH_CHANGED, .handle = (uint64_t)exec});
}

void graph_launch_begins(const CUpti_CallbackData *call) {
    cuGraphLaunch_params *launch = (void *)call->functionParams;
    CUstream stream = stream_of(call, launch->hStream);
    if (is_capturing(stream)) return;
    Event event = {GRAPH_LAUNCH, .path = argus_path(), .handle = (uint64_t)launch->hGraph, .stream = (uint64_t)stream};
    uint64_t entry = map_get(&known, event.handle);
    if (argus_collecting()) {
        step_goes_on(call, event.handle, false, true);
        if (entry & WATCH) tell(&event, mixed(mixed(mixed(event.handle, entry), event.path), event.stream), event.handle);
        bounds_count_launches(entry ? entry >> LAUNCHES_AT : 1);
    }
    if (!(launching = (Order *)map_get(&graph_orders, event.handle))) return;
    launching_on = stream;
    if (event.verdict & SUBSTITUTE) launch->hGraph = (CUgraphExec)event.substitute;
    if (event.verdict & SUBSTITUTE || launching->was_substituted) DRIVER(cuStreamWaitEvent, stream, launching->ended, 0);
    launching->was_substituted = event.verdict & SUBSTITUTE;
}

void capture_changed(int by) {
    lock();
    captures = captures + by > 0 ? captures + by : 0;
    if (by > 0) capture_path = argus_path();
    unlock();
}

// A node has the regions that were opened since its capture began. A replay puts its own around them.
void node_created(CUgraphNode node) {
    if (!captures) return;
    map_put(&node_paths, node_id(node), path_below(argus_path(), capture_path));
    map_put(&node_sites, node_id(node), call_site);
}

void node_cloned(CUgraphNode node, CUgraphNode original) {
    map_put(&node_paths, node_id(node), path_of_node(node_id(original)));
    map_put(&node_sites, node_id(node), site_of_node(node_id(original)));
}

uint32_t site_of_node(uint64_t id) { return id ? map_get(&node_sites, id) : 0; }
uint32_t path_of_node(uint64_t id) { return id ? map_get(&node_paths, id) : 0; }
EXPORT void argus_own_node(CUgraphNode node) { map_put(&node_paths, node_id(node), OWN_PATH); }
EXPORT uint32_t argus_node_path(CUgraphNode node) { return path_of_node(node_id(node)); }
