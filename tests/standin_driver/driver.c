// A stand-in for the CUDA driver and for CUPTI, to test the injected library, the agent and the worker without a GPU.
// Its memory is the host's, and the kernels that it knows are C functions. Its times are made up, and probes write
// nothing. As in the real ones, a call made inside a callback has the outer call's correlation, and a callback may
// change arguments.
//
// Work runs at once, unless its stream is stalled. A call that would wait for that stream, as the real driver's do,
// ends the process, and so does a copy from memory that has been freed.
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

typedef uint64_t word;
typedef struct Module {
    int own_calls, *calls, is_variant;
    word id;
} Module;
typedef struct Function {
    char name[512];
    Module *module;
    int attributes[16];
} Function;
typedef enum { KERNEL, COPY, FILL, WRITE } Kind;
typedef struct Node {
    Kind kind;
    Function *function;
    unsigned ctas;
    word arguments[3], stream, id, *table[1];
    uint32_t correlation, before;
    struct Node *origin;
} Node;
typedef struct {
    Node nodes[32];
    int count;
} Graph;

static struct {
    word start, size, is_managed;
} allocations[4096];
static int allocation_count, depth, activity_count, is_recording, queued_count, status_of_context, hangs;
static uint32_t correlation;
static word serial = 100, stalled, chased_bytes;
static CUpti_CallbackFunc callback;
static CUpti_TimestampCallbackFunc now;
static CUpti_BuffersCallbackCompleteFunc deliver;
static CUpti_ActivityKernel9 *activities;
static Graph *capturing;
static Node queued[1 << 16];
static const char *names[] = {0,
                              "cuLaunchKernel",
                              "cuLaunchKernelEx",
                              "cuGraphLaunch",
                              "cuGraphInstantiateWithFlags",
                              "cuModuleLoadData",
                              "cuStreamBeginCapture_v2",
                              "cuStreamEndCapture",
                              "cuProfilerStart",
                              "cuGraphExecDestroy",
                              "cuGraphExecUpdate",
                              "cuMemFreeAsync",
                              "cuMemAlloc_v2"};

static void tell(int id, CUpti_ApiCallbackSite site, void *parameters, Function *function, word *kept) {
    CUresult status = 0;
    CUpti_CallbackData data = {site,      names[id], parameters, &status,    function ? function->name : 0,
                               (void *)1, 1,         kept,       correlation};
    if (callback) callback(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

#define TOLD(id, parameters, function, ...)                 \
    word kept;                                              \
    correlation += !depth++;                                \
    tell(id, CUPTI_API_ENTER, parameters, function, &kept); \
    __VA_ARGS__;                                            \
    tell(id, CUPTI_API_EXIT, parameters, function, &kept);  \
    return depth--, 0

static void resource(int id, void *descriptor) {
    if (callback) callback(0, CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.resourceDescriptor = descriptor});
}

static void harmed(const char *how) { printf("HARMED: %s\n", how), exit(9); }

static int allocation_at(word address) {
    for (int at = allocation_count; at--;)
        if (address - allocations[at].start < allocations[at].size) return at;
    return -1;
}

static void allocated(word start, word size) {
    allocations[allocation_count].start = start, allocations[allocation_count].size = size;
    allocations[allocation_count++].is_managed = 0;
}

// STANDIN_VARIANTS says what the first variant that a job's workers run does, or with "all-", each.
static int misbehaves(Function *function, const char *how) {
    const char *planted = getenv("STANDIN_VARIANTS");
    if (!planted || !function->module->is_variant || !strstr(planted, how)) return 0;
    return strstr(planted, "all-") || open("misbehaved", O_CREAT | O_EXCL, 0600) >= 0;
}

// Time passes only in kernels and in the gaps before them. An idle SM counts two cycles a nanosecond, or with
// STANDIN_GATED none. Each has its own count, and the timer steps by 32 ns.
static word timer_ns, cycles;
static void pass(word duration_ns, double ghz) { timer_ns += duration_ns, cycles += duration_ns * ghz; }
static void idle(word duration_ns) { pass(duration_ns, getenv("STANDIN_GATED") ? 0 : 2); }

// As clocks.ptx has it. Each launch starts at another SM.
static void clock_stamp(Node *node) {
    static unsigned turn;
    word first_cycles = cycles, first_ns = timer_ns / 32 * 32, *record = (word *)node->arguments[1];
    pass((first_ns + node->arguments[0] + 31) / 32 * 32 - timer_ns, 2), turn++;
    for (unsigned cta = 0; cta < node->ctas; cta++, record += 5) {
        word sm = (cta + turn) % node->ctas;
        memcpy(record, (word[]){sm + 1, first_cycles + (sm << 40), first_ns, cycles + (sm << 40), timer_ns}, 40);
    }
}

static void go_wrong(Node *node) {
    if (misbehaves(node->function, "hang")) hangs = 1;
    if (misbehaves(node->function, "fault")) status_of_context = CUDA_ERROR_ILLEGAL_ADDRESS;
}

// A variant may write to the word at STANDIN_STRAY. With STANDIN_RECORDS it writes ones to the probes' buffer. One
// for which that wasn't cleared is a what-if, and spoils its input and its output.
static void twice(Node *node) {
    float *values = (float *)node->arguments[0], *doubled = (float *)node->arguments[1];
    int *records = (int *)0x200000000000, is_variant = node->function->module->is_variant;
    for (int at = 0; at < (int)node->arguments[2]; at++) doubled[at] = 2 * values[at];
    go_wrong(node);
    if (misbehaves(node->function, "stray")) ++*(float *)atoll(getenv("STANDIN_STRAY"));
    if (is_variant && getenv("STANDIN_RECORDS") && allocation_at((word)records) >= 0) {
        if (*records) values[0] = doubled[1] = -1;
        for (int at = 0; at < 4096; at++) records[at] = 1;
    }
    pass(is_variant ? 75000 : 100000, 1.5);
}

static void chase(Node *node) {
    // With STANDIN_HIDDEN the table's pointers are negated, so that no search finds them.
    word *table = (word *)node->arguments[0], sign = getenv("STANDIN_HIDDEN") ? -1 : 1;
    go_wrong(node);
    for (unsigned cta = 0; cta < node->ctas; cta++) {
        word target = sign * table[cta % 2];
        if (allocation_at(target) < 0) status_of_context = CUDA_ERROR_ILLEGAL_ADDRESS;
        else *(int *)target += 1 + misbehaves(node->function, "nonsense");
    }
    ++*node->function->module->calls;
    pass(100000, node->function->module->is_variant ? 1.8 : 1.5);
}

// As helpers.ptx has it, so that launches which a GPU saved can be read.
static word digest(const uint8_t *data, word size) {
    word words = (word)data % 8 ? 0 : size / 8, sum = 0;
    for (word at = 0; at < size - 7 * words; at++) {
        word x = (at < words ? ((word *)data)[at] : data[at + 7 * words]) + (at + 1) * 0x9e3779b97f4a7c15ull;
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull, x = (x ^ x >> 27) * 0x94d049bb133111ebull;
        sum += x ^ x >> 31;
    }
    return sum;
}

static const char *last_kernel;

static void run(Node *node) {
    word *arguments = node->arguments;
    if (node->kind == COPY && callback && allocation_at(arguments[1]) < 0)
        harmed("a copy read memory that had been freed");
    if (node->kind == COPY) memcpy((void *)arguments[0], (void *)arguments[1], arguments[2]);
    if (node->kind == FILL) memset((void *)arguments[0], arguments[1], arguments[2]);
    if (node->kind == WRITE) *(word *)arguments[0] = arguments[1];
    if (node->kind != KERNEL) return;
    const char *name = last_kernel = node->function->name;
    idle(1500);
    if (!strcmp(name, "argus_delay")) idle(arguments[0]);
    if (!strcmp(name, "argus_clock_stamp")) clock_stamp(node);
    if (!strcmp(name, "argus_digest")) *(word *)arguments[2] += digest((uint8_t *)arguments[0], arguments[1]);
    if (!strcmp(name, "argus_stamp")) *(word *)arguments[1] = serial += 1000;
    if (strstr(name, "chase")) chase(node);
    if (strstr(name, "twice")) twice(node);
    word start = is_recording ? now() : 0;
    while (is_recording && getenv("STANDIN_SAMPLING") && now() < start + 20000) {}
    if (is_recording)
        activities[activity_count++] = (CUpti_ActivityKernel9){CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                                               .name = name,
                                                               .start = start,
                                                               .end = now() + 1,
                                                               .correlationId = node->correlation,
                                                               .streamId = node->stream,
                                                               .graphNodeId = node->id};
}

static int queue(Node node, word stream) {
    node.stream = stream, node.correlation = correlation;
    if (stalled && stream == stalled) queued[queued_count++] = node;
    else run(&node);
    return status_of_context;
}

static int waits(word stream) {
    if (hangs || (stalled && (!stream || stream == stalled))) harmed("a call waited for the GPU");
    return status_of_context;
}

static Node *add_node(Graph *graph, Node node) {
    Node *added = &graph->nodes[graph->count++];
    *added = node;
    added->id = ++serial, added->table[0] = added->arguments;
    resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_GraphData){.node = (void *)added});
    return added;
}

static Node kernel_node(Function *function, unsigned ctas, void **arguments) {
    Node node = {KERNEL, function, ctas};
    const char *name = function->name;
    int count = strstr(name, "digest") || strstr(name, "twice") ? 3 : strstr(name, "stamp") ? 2 : 1;
    while (count--) node.arguments[count] = *(word *)arguments[count];
    return node;
}

static void launch(Function *function, unsigned ctas, void *stream, void **arguments) {
    Node node = kernel_node(function, ctas, arguments);
    node.before = capturing && capturing->count ? 1 << (capturing->count - 1) : 0;
    if (capturing) add_node(capturing, node);
    else queue(node, (word)stream);
}

static Graph *cloned(Graph *graph) {
    Graph *clone = calloc(1, sizeof *clone);
    for (Node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        Node *copy = add_node(clone, *node);
        copy->origin = node;
        resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                 &(CUpti_GraphData){.node = (void *)copy, .originalNode = (void *)node});
    }
    return clone;
}

// Of the nodes that are ready it takes the last, so that a missing edge shows.
static void launch_graph(Graph *graph, word stream) {
    for (uint32_t done = 0, left = graph->count; left--;) {
        int at = graph->count;
        while (at--, done >> at & 1 || graph->nodes[at].before & ~done) {}
        queue(graph->nodes[at], stream), done |= 1u << at;
    }
}

static Elf64_Shdr *section(char *image, const char *name) {
    Elf64_Ehdr *header = (void *)image;
    Elf64_Shdr *sections = (void *)(image + header->e_shoff);
    for (int at = 0; *image == 0x7f && at < header->e_shnum; at++)
        if (!strcmp(image + sections[header->e_shstrndx].sh_offset + sections[at].sh_name, name)) return sections + at;
    return NULL;
}

static void load(Module **module, char *image) {
    Elf64_Ehdr *header = (void *)image;
    size_t size = *image == 0x7f ? header->e_phoff + header->e_phnum * header->e_phentsize : strlen(image);
    Elf64_Shdr *addresses = section(image, ".nv.constant4"), *frames = section(image, ".debug_frame");
    waits(0);
    Module *loaded = *module = calloc(1, sizeof **module);
    loaded->calls = (addresses ? *(int **)(image + addresses->sh_offset) : NULL) ?: &loaded->own_calls;
    loaded->is_variant = frames && !frames->sh_size, loaded->id = ++serial;
    allocated((word)&loaded->own_calls, sizeof(int));
    if (*image == 0x7f && !loaded->is_variant) chased_bytes = size;
    resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &(CUpti_ModuleResourceData){loaded->id, size, image});
}

// Each function is defined under its symbol, whatever cuda.h declares for that name.
#define API(name, ...)                              \
    int standin_##name(__VA_ARGS__) __asm__(#name); \
    int standin_##name(__VA_ARGS__)
#define NOTHING(name) \
    API(name, void) { return 0; }
#define GIVES(name, value) \
    API(name, int *result) { return *result = value, 0; }
#define WAITS(name) \
    API(name, void) { return waits(0); }
#define COPIES(name) \
    API(name, word to, word from, word size, word stream) { return queue((Node){COPY, .arguments = {to, from, size}}, stream); }

// clang-format off
NOTHING(cuCtxSetCurrent) NOTHING(cuCtxPushCurrent_v2) NOTHING(cuCtxPopCurrent_v2)
NOTHING(cuEventDestroy_v2) NOTHING(cuStreamDestroy_v2) NOTHING(cuGraphDestroy) NOTHING(cuMemRelease) NOTHING(cuMemUnmap)
NOTHING(cuMemMap) NOTHING(cuMemSetAccess) NOTHING(cuMemCreate) NOTHING(cuGraphKernelNodeGetAttribute)
NOTHING(cuThreadExchangeStreamCaptureMode) NOTHING(cuMemHostRegister_v2) NOTHING(cuCtxRecordEvent)
NOTHING(cuStreamWaitEvent) NOTHING(cuGraphExecGetFlags) NOTHING(cuDevicePrimaryCtxRelease_v2) NOTHING(cuCtxGetId)
NOTHING(cuptiEnableDomain) NOTHING(cuptiEnableCallback) NOTHING(cuptiActivityDisable) NOTHING(cuptiFinalize)
NOTHING(cuptiActivityGetNumDroppedRecords) NOTHING(cuptiUnsubscribe) NOTHING(cuFuncSetCacheConfig)
GIVES(cuDeviceGetCount, 1) GIVES(cuDeviceGet, 0) GIVES(cuDriverGetVersion, 13000) GIVES(cuCtxGetDevice, 0)
GIVES(cuStreamCreate, ++serial) GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 32)
WAITS(cuCtxSynchronize) WAITS(cuEventSynchronize) WAITS(cuMemHostUnregister)
COPIES(cuMemcpyDtoDAsync_v2) COPIES(cuMemcpyHtoDAsync_v2) COPIES(cuMemcpyDtoHAsync_v2)
// clang-format on

// The program's own: its stream stops, as behind a kernel that waits for the host, and goes on again.
API(standinStall, word stream) { return stalled = stream, 0; }
API(standinGoOn, void) {
    stalled = 0;
    for (int at = 0; at < queued_count; at++) run(queued + at);
    return queued_count = 0;
}

// With STANDIN_EXCLUSIVE, which names a file, only one process at a time has a context.
API(cuDevicePrimaryCtxRetain, word *context) {
    const char *file = getenv("STANDIN_EXCLUSIVE");
    if (file && flock(open(file, O_CREAT | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) harmed("a second process wanted the GPU");
    if (getenv("STANDIN_CONTEXTS")) dprintf(open(getenv("STANDIN_CONTEXTS"), O_CREAT | O_WRONLY | O_APPEND, 0600), "%d\n", getpid());
    return *context = 1, 0;
}

API(cuInit, int flags) {
    static int is_injected;
    char *path = getenv("CUDA_INJECTION64_PATH");
    if (path && !is_injected++) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
    if (callback) callback(0, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, 0);
    return 0;
}

API(cuCtxGetCurrent, word *context) { return *context = 1, 0; }
API(cuEventCreate, word *event) { return *event = 1, 0; }
API(cuStreamSynchronize, word stream) { return waits(stream); }
API(cuStreamIsCapturing, word stream, int *status) { return *status = capturing != NULL, 0; }
API(cuEventQuery, void) { return stalled || hangs ? CUDA_ERROR_NOT_READY : status_of_context; }
API(cuMemHostGetDevicePointer_v2, word *same, word address) { return *same = address, 0; }
API(cuMemGetInfo_v2, word *free_bytes) {
    return *free_bytes = (getenv("STANDIN_FREE_MIB") ? atoll(getenv("STANDIN_FREE_MIB")) : 8192) << 20, 0;
}
API(cuDeviceGetAttribute, int *value, int kind) {
    return *value = kind == 75 ? 9 : kind == 76 ? 0 : kind == 20 ? 3 * !!getenv("STANDIN_EXCLUSIVE") : 4, 0;
}
// Tests that run side by side have GPUs of their own, unless they name one.
API(cuDeviceGetUuid_v2, char *id) {
    return snprintf(memset(id, 0, 16), 16, "%s", getenv("STANDIN_GPU") ?: getenv("PYTEST_XDIST_WORKER") ?: ""), 0;
}
API(cuDeviceGetName, char *name) { return strcpy(name, "stand-in"), 0; }
// With STANDIN_TIMED, events go by the timer. Otherwise all work takes the same time.
static word recorded_ns[2];
API(cuEventRecord, void) { return recorded_ns[0] = recorded_ns[1], recorded_ns[1] = timer_ns, 0; }
API(cuEventElapsedTime, float *ms) {
    static int turn;
    if (getenv("STANDIN_TIMED")) return *ms = (recorded_ns[1] - recorded_ns[0]) / 1e6, 0;
    return *ms = 0.01 + 0.001 * (turn++ % 2), 0;
}
API(cuGetErrorName, int status, const char **name) {
    return *name = status == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_INVALID_VALUE", 0;
}
API(cuMemsetD8Async, word to, int value, word size, word stream) {
    return queue((Node){FILL, .arguments = {to, value, size}}, stream);
}
API(cuStreamWriteValue64_v2, word stream, word to, word value) {
    return queue((Node){WRITE, .arguments = {to, value}}, stream);
}
API(cuMemcpyDtoH_v2, void *to, void *from, size_t size) { return waits(0) ?: (memcpy(to, from, size), 0); }
API(cuMemcpyHtoD_v2, void *to, void *from, size_t size) { return standin_cuMemcpyDtoH_v2(to, from, size); }

API(cuMemAddressReserve, word *start, size_t size, size_t alignment, void *wanted) {
    *start = (word)mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return allocated(*start, size), 0;
}

// Each process has addresses of its own, a multiple of 64 MiB apart.
API(cuMemAlloc_v2, word *start, size_t size) {
    void *wanted = (void *)(0x7000ull << 32) + ((word)getpid() % 128 << 36) + (++serial % 1024 << 26);
    TOLD(12, ((word[]){(word)start, size}), 0, standin_cuMemAddressReserve(start, size, 0, wanted));
}

API(cuMemAllocManaged, word *start, size_t size) {
    standin_cuMemAlloc_v2(start, size);
    return allocations[allocation_at(*start)].is_managed = 1, 0;
}

static void unmap(word start) {
    int at = allocation_at(start);
    munmap((void *)start, allocations[at].size);
    allocations[at] = allocations[--allocation_count];
}

API(cuMemFree_v2, word start) { return waits(0), unmap(start), 0; }

// A stream that waits for the stalled one doesn't get as far as the free.
static word waiting;
API(cuStreamWaitValue64_v2, word stream, word *address, word value) { return waiting = *address < value ? stream : 0, 0; }
API(cuMemFreeAsync, word start, word stream) {
    TOLD(11, ((word[]){start, stream}), 0, if (stream != waiting && stream != stalled) unmap(start));
}

API(cuMemGetAddressRange_v2, word *start, word *size, word address) {
    int at = allocation_at(address);
    return at < 0 ? 1 : (*start = allocations[at].start, *size = allocations[at].size, 0);
}

API(cuPointerGetAttribute, word *value, int kind, word address) {
    int at = allocation_at(address);
    if (at < 0) return 1;
    return *value = kind == 2 ? 2 : kind == 11 ? allocations[at].start : kind == 8 ? allocations[at].is_managed : 0, 0;
}

API(cuModuleLoadData, Module **module, char *image) { TOLD(5, ((void *[]){module, image}), 0, load(module, image)); }
API(cuModuleGetGlobal_v2, int **address, word *size, Module *module) {
    return *address = &module->own_calls, *size = sizeof(int), 0;
}

// The next function gets the handle of the one that was last unloaded.
static Function *latest, *unloaded;
static int modules_used;
API(cuModuleUnload, Module *module) {
    resource(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, &(CUpti_ModuleResourceData){module->id});
    return unloaded = latest, waits(0);
}

API(cuModuleGetFunction, Function **function, Module *module, char *name) {
    *function = unloaded ?: calloc(1, sizeof **function), unloaded = NULL;
    if (!module->is_variant && strstr(name, "chase")) {
        modules_used += !latest || latest->module != module;
        latest = *function;
    }
    (*function)->module = module;
    (*function)->attributes[CU_FUNC_ATTRIBUTE_NUM_REGS] = atoi(getenv("STANDIN_REGISTERS"));
    return strcpy((*function)->name, name), 0;
}

API(cuFuncGetModule, Module **module, Function *function) { return *module = function->module, 0; }
API(cuFuncGetName, char **name, Function *function) { return *name = function->name, 0; }
API(cuFuncGetAttribute, int *value, int kind, Function *function) {
    return kind > 15 ?: (*value = function->attributes[kind], 0);
}
API(cuFuncSetAttribute, Function *function, int kind, int value) { return function->attributes[kind] = value, 0; }
// `twice` is a Triton kernel: its input, output and length, and the two scratch buffers. For another kernel,
// STANDIN_PARAMETERS may list each one's offset and size.
API(cuFuncGetParamInfo, Function *function, word index, word *offset, word *size) {
    for (char *listed = getenv("STANDIN_PARAMETERS"); listed;) {
        *offset = strtoul(listed, &listed, 10), *size = strtoul(listed, &listed, 10);
        if (!index-- || !*size) return !*size;
    }
    return *offset = 8 * index, *size = 8, index >= (strstr(function->name, "twice") ? 5 : 1);
}

// As a real one, it starts with the tensor's address. The rest is its arguments for a matrix, in their order.
API(cuTensorMapEncodeTiled, word *map, int type, int rank, word address, word *sizes, word *strides, word *box,
    word *steps, int interleave, int swizzle, int promotion, int fill) {
    word fields[16] = {address, type, *sizes, sizes[1], *strides, *box, *steps, interleave, swizzle, promotion, fill};
    return (word)map % 64 || rank != 2 || allocation_at(address) < 0 ? 1 : (memcpy(map, fields, sizeof fields), 0);
}

API(cuLaunchKernel, void *f, int x, int y, int z, int threads, int ty, int tz, int shared, void *stream,
    void **arguments, void *extra) {
    cuLaunchKernel_params p = {f, x, y, z, threads, ty, tz, shared, stream, arguments};
    TOLD(1, &p, f, launch((Function *)p.f, p.gridDimX, p.hStream, p.kernelParams));
}

API(cuLaunchKernelEx, CUlaunchConfig *config, void *f, void **arguments) {
    cuLaunchKernelEx_params p = {config, f, arguments};
    TOLD(2, &p, f, launch((Function *)p.f, p.config->gridDimX, p.config->hStream, p.kernelParams));
}

API(cuProfilerStart, void) { TOLD(8, 0, 0, ); }
API(cuStreamBeginCapture_v2, void) { TOLD(6, 0, 0, capturing = calloc(1, sizeof *capturing)); }
API(cuStreamEndCapture, void *stream, Graph **graph) { TOLD(7, 0, 0, (*graph = capturing, capturing = 0)); }
API(cuGraphInstantiateWithFlags, Graph **exec, Graph *graph) {
    TOLD(4, ((void *[]){exec, graph}), 0, *exec = cloned(graph));
}
API(cuGraphExecDestroy, Graph *exec) { TOLD(9, &exec, 0, ); }
API(cuGraphExecUpdate, Graph *exec) { TOLD(10, &exec, 0, exec->nodes[0].ctas *= 2); }
API(cuGraphClone, Graph **clone, Graph *graph) { return *clone = cloned(graph), 0; }
API(cuGraphNodeGetType, Node *node, int *kind) { return *kind = node->kind, 0; }

API(cuGraphLaunch, Graph *exec, word stream) {
    struct {
        Graph *exec;
        word stream;
    } p = {exec, stream};
    TOLD(3, &p, 0, launch_graph(p.exec, stream));
}

API(cuGraphGetNodes, Graph *graph, Node **nodes, word *count) {
    for (int at = 0; nodes && at < graph->count; at++) nodes[graph->count - 1 - at] = &graph->nodes[at];
    return *count = graph->count, 0;
}

API(cuGraphGetEdges_v2, Graph *graph, Node **from, Node **to, void *data, word *count) {
    for (int at = 1; from && at < graph->count; at++)
        from[at - 1] = &graph->nodes[at - 1], to[at - 1] = &graph->nodes[at];
    return *count = graph->count - 1, 0;
}

API(cuGraphAddDependencies_v2, Graph *graph, Node **from, Node **to, void *data, word count) {
    while (count--) {
        if (to[count]->before >> (from[count] - graph->nodes) & 1) return 1;
        to[count]->before |= 1u << (from[count] - graph->nodes);
    }
    return 0;
}

API(cuGraphAddMemcpyNode, Node **node, Graph *graph, void *before, word count, CUDA_MEMCPY3D *copy) {
    return *node = add_node(graph, (Node){COPY, .arguments = {copy->dstDevice, copy->srcDevice, copy->WidthInBytes}}), 0;
}

API(cuGraphAddMemsetNode, Node **node, Graph *graph, void *before, word count, CUDA_MEMSET_NODE_PARAMS *fill) {
    word size = fill->width * fill->height * fill->elementSize;
    return *node = add_node(graph, (Node){FILL, .arguments = {fill->dst, fill->value, size}}), 0;
}

API(cuGraphAddKernelNode_v2, Node **node, Graph *graph, void *before, word count, CUDA_KERNEL_NODE_PARAMS *given) {
    return *node = add_node(graph, kernel_node((Function *)given->func, given->gridDimX, given->kernelParams)), 0;
}

API(cuGraphNodeFindInClone, Node **copy, Node *node, Graph *clone) {
    for (*copy = clone->nodes; (*copy)->origin != node;) ++*copy;
    return 0;
}

API(cuGraphKernelNodeGetParams_v2, Node *node, CUDA_KERNEL_NODE_PARAMS *parameters) {
    return *parameters =
               (CUDA_KERNEL_NODE_PARAMS){(void *)node->function, node->ctas, 1, 1, 32, 1, 1, 0, (void **)node->table},
           0;
}

API(cuGraphKernelNodeSetParams_v2, Node *node, CUDA_KERNEL_NODE_PARAMS *given) {
    node->function = (Function *)given->func, node->ctas = given->gridDimX;
    return node->arguments[0] = *(word *)given->kernelParams[0], 0;
}

API(cuptiSubscribe, word *handle, CUpti_CallbackFunc given) {
    return getenv("STANDIN_TAKEN") ? 39 : (*handle = 1, callback = given, 0);
}
API(cuptiGetResultString, int status, const char **name) {
    *name = status == 39   ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
            : status == 26 ? "CUPTI_ERROR_HARDWARE_BUSY"
            : status == 35 ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"
                           : "CUPTI_ERROR_NOT_SUPPORTED";
    return 0;
}
API(cuptiGetCallbackName, int domain, unsigned id, const char **name) {
    if (getenv("STANDIN_RECAPTURES")) names[6] = "cuStreamBeginRecaptureToGraph";
    return id < sizeof names / sizeof *names ? (*name = names[id], 0) : 1;
}
API(cuptiActivityRegisterTimestampCallback, CUpti_TimestampCallbackFunc given) { return now = given, 0; }
API(cuptiActivityRegisterCallbacks, void *ask, CUpti_BuffersCallbackCompleteFunc given) { return deliver = given, 0; }
API(cuptiGetGraphNodeId, Node *node, word *id) { return *id = node->id, 0; }
API(cuptiActivityEnable, int kind) {
    return activities = realloc(activities, sizeof *activities << 18), is_recording = 1, 0;
}

API(cuptiEnableAllDomains, int enable) { return callback = enable ? callback : NULL, 0; }

API(cuptiActivityFlushAll, int forced) {
    if (forced && is_recording--) deliver(0, 0, (uint8_t *)activities, 0, activity_count * sizeof *activities);
    return 0;
}

API(cuptiActivityGetNextRecord, CUpti_ActivityKernel9 *first, size_t size, CUpti_ActivityKernel9 **record) {
    *record = *record ? *record + 1 : first;
    return (char *)*record >= (char *)first + size;
}

#include "sampling.h"
