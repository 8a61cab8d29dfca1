// Launches of kernels and graphs. The agent is asked once about each, and told of those that it watches.
// The driver reads a call's arguments after CUPTI's callback has returned, so another launch can take its place.
#include "shim.h"

#include <cupti.h>
#include <execinfo.h>

// An entry of `known`: this bit, the verdict, and how many launches it counts as.
#define KNOWN (1ull << 31)
#define LAUNCHES_AT 32

static Map known, muted, muted_counts, node_paths;
static int captures;
static CUcontext volatile held;
static uint32_t capture_path;
static __thread int autotuning;

EXPORT void argus_autotuning(int by) { autotuning += by; }

void launches_unmute(void) {
    map_clear(&muted);
    map_clear(&muted_counts);
}

EXPORT int argus_capturing(void) { return captures; }

// For an agent that takes over from another.
void launches_forget(void) {
    launches_unmute();
    map_clear(&known);
}

// A replay puts back whole allocations, which other threads' work may share. That work waits for the agent.
EXPORT void argus_hold(CUcontext context) { held = context; }

void wait_while_held(CUcontext context) {
    if (context && context == held) ask_agent(&(Event){HELD});
}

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

static uint64_t stream_of(const CUpti_CallbackData *call, CUstream stream) {
    return (uint64_t)(!stream && strstr(call->functionName, "_ptsz") ? CU_STREAM_PER_THREAD : stream);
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
    ask_agent(event);
    if (event->verdict & MUTE) map_put(&muted, subject, 1);
}

static Event described(const CUpti_CallbackData *call, bool is_extended) {
    const cuLaunchKernel_params *plain = call->functionParams;
    const cuLaunchKernelEx_params *extended = call->functionParams;
    if (is_extended) {
        const CUlaunchConfig *config = extended->config;
        return (Event){
            .handle = (uint64_t)extended->f,
            .stream = stream_of(call, config->hStream),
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
        .stream = stream_of(call, plain->hStream),
        .shared_bytes = plain->sharedMemBytes,
        .grid = {plain->gridDimX, plain->gridDimY, plain->gridDimZ},
        .block = {plain->blockDimX, plain->blockDimY, plain->blockDimZ},
        .parameters = (uint64_t)plain->kernelParams,
        .extra = is_cooperative ? 0 : (uint64_t)plain->extra,
        .cooperative = is_cooperative,
    };
}

// The substitute is one thread that does nothing.
static void substitute(const CUpti_CallbackData *call, bool is_extended, const Event *event) {
    static __thread CUlaunchConfig config;
    cuLaunchKernel_params *plain = (void *)call->functionParams;
    cuLaunchKernelEx_params *extended = (void *)call->functionParams;
    if (is_extended) {
        config = (CUlaunchConfig){1, 1, 1, 1, 1, 1, .hStream = extended->config->hStream};
        *extended = (cuLaunchKernelEx_params){&config, (CUfunction)event->substitute};
    } else {
        cuLaunchKernel_params nothing = {(CUfunction)event->substitute, 1, 1, 1, 1, 1, 1, .hStream = plain->hStream};
        memcpy(plain, &nothing, event->cooperative ? sizeof(cuLaunchCooperativeKernel_params) : sizeof nothing);
    }
}

// During a capture nothing runs, and the agent's waiting for the GPU would break it.
void launch_begins(const CUpti_CallbackData *call) {
    bool is_extended = strstr(call->functionName, "KernelEx");
    if (captures || (is_extended && !((const cuLaunchKernelEx_params *)call->functionParams)->config)) return;
    Event event = described(call, is_extended);
    event.name = intern(call->symbolName);
    event.autotuning = autotuning;
    uint64_t function = mixed(event.handle, event.name), entry = map_get(&known, function);
    if (!entry) {
        Event asked = {FUNCTION, event.name, .handle = event.handle};
        ask_agent(&asked);
        map_put(&known, function, entry = KNOWN | asked.verdict | asked.launches << LAUNCHES_AT);
    }
    if (entry & WATCH) {
        event.kind = LAUNCH;
        event.path = argus_path();
        uint64_t subject = mixed(mixed(mixed(function, event.path), event.stream), event.shared_bytes);
        for (int axis = 0; axis < 3; axis++) subject = mixed(mixed(subject, event.grid[axis]), event.block[axis]);
        tell(&event, mixed(subject, autotuning), event.name);
        if (event.verdict & SUBSTITUTE) substitute(call, is_extended, &event);
    }
    if (!autotuning) bounds_count_launches(entry >> LAUNCHES_AT);
}

void graph_instantiated(CUgraphExec exec, CUgraph graph) {
    Event event = {GRAPH, .handle = (uint64_t)exec, .graph = (uint64_t)graph};
    ask_agent(&event);
    static uint64_t serial;  // a later graph may get the same handle
    map_put(&known, event.handle, KNOWN | event.verdict | ++serial % (1 << 20) << 8 | event.launches << LAUNCHES_AT);
}

void graph_changed(CUgraphExec exec, bool destroyed) {
    uint64_t entry = map_get(&known, (uint64_t)exec);
    map_put(&known, (uint64_t)exec, destroyed ? 0 : entry & ~(uint64_t)WATCH);
    if (!(entry & WATCH)) return;
    argus_report_muted();
    ask_agent(&(Event){destroyed ? GRAPH_DESTROYED : GRAPH_CHANGED, .handle = (uint64_t)exec});
}

void graph_launch_begins(const CUpti_CallbackData *call) {
    cuGraphLaunch_params *launch = (void *)call->functionParams;
    Event event = {GRAPH_LAUNCH, .path = argus_path(), .handle = (uint64_t)launch->hGraph,
                   .stream = stream_of(call, launch->hStream)};
    uint64_t entry = map_get(&known, event.handle);
    if (entry & WATCH && !captures)
        tell(&event, mixed(mixed(mixed(event.handle, entry), event.path), event.stream), event.handle);
    if (event.verdict & SUBSTITUTE) launch->hGraph = (CUgraphExec)event.substitute;
    bounds_count_launches(entry ? entry >> LAUNCHES_AT : 1);
}

void capture_changed(int by) {
    lock();
    captures = captures + by > 0 ? captures + by : 0;
    if (by > 0) capture_path = argus_path();
    unlock();
}

// A node has the regions that were opened since its capture began. A replay puts its own around them.
void node_created(CUgraphNode node) {
    if (captures) map_put(&node_paths, node_id(node), path_below(argus_path(), capture_path));
}

void node_cloned(CUgraphNode node, CUgraphNode original) {
    map_put(&node_paths, node_id(node), path_of_node(node_id(original)));
}
uint32_t path_of_node(uint64_t id) { return id ? map_get(&node_paths, id) : 0; }
EXPORT uint32_t argus_node_path(CUgraphNode node) { return path_of_node(node_id(node)); }
