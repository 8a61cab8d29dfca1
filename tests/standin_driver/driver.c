// A stand-in for the CUDA driver and for CUPTI, to test the injected library and the native agent without a GPU.
// Its memory is the host's, and the kernels that it knows are C functions. Its times are made up, and probes write
// nothing. As in the real ones, a call made inside a callback has the outer call's correlation, and a callback may
// change arguments.
#define _GNU_SOURCE
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef uint64_t word;
typedef struct Module {
    char *image;
    int calls;
    struct Function *functions;
} Module;
typedef struct Function {
    char name[64];
    Module *module;
    struct Function *next;
    int attributes[16];
} Function;
typedef struct Node {
    Function *function;
    word argument, id, *table[1];
    struct Node *origin;
    unsigned ctas, gone, before;
} Node;
typedef struct {
    Node nodes[8];
    int count;
} Graph;

static struct {
    word start, size;
} allocations[4096];
static int allocation_count, depth, activity_count, is_recording;
static uint32_t correlation;
static word serial = 100;
static CUpti_CallbackFunc callback;
static CUpti_TimestampCallbackFunc now;
static CUpti_BuffersCallbackCompleteFunc deliver;
static CUpti_ActivityKernel9 *activities;
static Graph *capturing;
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
                              "cuGraphExecUpdate"};

static void tell(int id, CUpti_ApiCallbackSite site, void *parameters, Function *function, word *kept) {
    CUresult status = 0;
    CUpti_CallbackData data = {site,      names[id], parameters, &status,    function ? function->name : 0,
                               (void *)1, 1,         kept,       correlation};
    if (callback) callback(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

#define TOLD(id, parameters, function, body)                \
    word kept;                                              \
    correlation += !depth++;                                \
    tell(id, CUPTI_API_ENTER, parameters, function, &kept); \
    body;                                                   \
    tell(id, CUPTI_API_EXIT, parameters, function, &kept);  \
    return depth--, 0

static void resource(int id, void *descriptor) {
    if (callback) callback(0, CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.resourceDescriptor = descriptor});
}

static int among(word value, const word *bounds, word count) {
    int below = 0;
    while (count--) below += bounds[count] <= value;
    return below % 2;
}

static void run(Function *function, unsigned ctas, void *stream, word **arguments, word node) {
    if (!strcmp(function->name, "argus_digest"))
        for (word at = 0; at < *arguments[1]; at++)
            *(word *)*arguments[2] += (((uint8_t *)*arguments[0])[at] + 1) * (at * at + 7);
    if (!strcmp(function->name, "argus_find"))
        for (word at = 0, *words = (word *)*arguments[0]; at < *arguments[1]; at++)
            if (among(words[at], (word *)*arguments[2], *arguments[3]))
                ((word *)*arguments[4])[words[at] % 4093] = words[at];
    if (strstr(function->name, "chase")) {
        for (unsigned cta = 0; cta < ctas; cta++) ++*((int **)*arguments[0])[cta % 2];
        function->module->calls++;
    }
    if (is_recording)
        activities[activity_count++] = (CUpti_ActivityKernel9){
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = function->name,   .start = now(),     .end = now() + 1,
            .correlationId = correlation,          .streamId = (word)stream, .graphNodeId = node};
}

static Node *add_node(Graph *graph, Node node) {
    Node *added = &graph->nodes[graph->count++];
    *added = node;
    added->id = ++serial, added->table[0] = &added->argument;
    resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_GraphData){.node = (void *)added});
    return added;
}

static void launch(Function *function, unsigned ctas, void *stream, void **arguments) {
    if (capturing) add_node(capturing, (Node){function, *(word *)arguments[0], .ctas = ctas});
    else run(function, ctas, stream, (word **)arguments, 0);
}

static Graph *cloned(Graph *graph) {
    Graph *clone = calloc(1, sizeof *clone);
    for (Node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (node->gone) continue;
        Node *copy = add_node(clone, *node);
        copy->origin = node;
        resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                 &(CUpti_GraphData){.node = (void *)copy, .originalNode = (void *)node});
    }
    return clone;
}

static int allocation_at(word address) {
    for (int at = allocation_count; at--;)
        if (address - allocations[at].start < allocations[at].size) return at;
    return -1;
}

static void load(Module **module, char *image) {
    Elf64_Ehdr *header = (void *)image;
    size_t size = *image == 0x7f ? header->e_phoff + header->e_phnum * header->e_phentsize : strlen(image);
    *module = calloc(1, sizeof **module);
    resource(CUPTI_CBID_RESOURCE_MODULE_LOADED, &(CUpti_ModuleResourceData){++serial, size, image});
}

// Each function is defined under its symbol, whatever cuda.h declares for that name.
#define API(name, ...)                              \
    int standin_##name(__VA_ARGS__) __asm__(#name); \
    int standin_##name(__VA_ARGS__)
#define NOTHING(name) \
    API(name, void) { return 0; }
#define GIVES(name, value) \
    API(name, int *result) { return *result = value, 0; }

API(cuInit, int flags) {
    static int is_injected;
    char *path = getenv("CUDA_INJECTION64_PATH");
    if (path && !is_injected++) ((int (*)(void))dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
    if (callback) callback(0, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, 0);
    return 0;
}

NOTHING(cuCtxSetCurrent)
NOTHING(cuCtxSynchronize) NOTHING(cuStreamSynchronize) NOTHING(cuEventRecord) NOTHING(cuEventSynchronize)
    NOTHING(cuCtxPushCurrent_v2) NOTHING(cuCtxPopCurrent_v2) NOTHING(cuModuleUnload) NOTHING(cuEventDestroy_v2)
        NOTHING(cuStreamDestroy_v2) NOTHING(cuGraphDestroy) NOTHING(cuMemRelease) NOTHING(cuMemUnmap) NOTHING(cuMemMap)
            NOTHING(cuMemSetAccess) NOTHING(cuMemCreate) NOTHING(cuGraphKernelNodeGetAttribute)
                NOTHING(cuptiEnableDomain) NOTHING(cuptiEnableCallback) NOTHING(cuptiActivityDisable)
                    NOTHING(cuptiFinalize) NOTHING(cuptiActivityGetNumDroppedRecords) NOTHING(cuptiUnsubscribe)
                        GIVES(cuDeviceGetCount, 1) GIVES(cuDeviceGet, 0) GIVES(cuDriverGetVersion, 13000)
                            GIVES(cuCtxGetCurrent, 1) GIVES(cuCtxGetDevice, 0) GIVES(cuDevicePrimaryCtxRetain, 1)
                                GIVES(cuEventCreate, 1) GIVES(cuStreamCreate, ++serial) GIVES(cuMemGetInfo_v2, 1 << 30)
                                    GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, 32)

                                        API(cuDeviceGetAttribute, int *value, int kind) {
    return *value = kind == 75 ? 9 : kind == 76 ? 0 : 4, 0;
}
API(cuDeviceGetName, char *name) { return strcpy(name, "stand-in"), 0; }
API(cuEventElapsedTime, float *ms) {
    static int turn;
    return *ms = 0.01 + 0.001 * (turn++ % 2), 0;
}
API(cuGetErrorName, int status, const char **name) { return *name = "CUDA_ERROR_INVALID_VALUE", 0; }
API(cuMemsetD8Async, void *to, int value, size_t size) { return memset(to, value, size), 0; }
#define COPIES(name) \
    API(name, void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
COPIES(cuMemcpyDtoH_v2)
COPIES(cuMemcpyHtoD_v2) COPIES(cuMemcpyDtoDAsync_v2) COPIES(cuMemcpyHtoDAsync_v2)

    API(cuMemAddressReserve, word *start, size_t size, size_t alignment, void *wanted) {
    *start = (word)mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations[allocation_count].start = *start, allocations[allocation_count++ % 4096].size = size;
    return 0;
}

API(cuMemAlloc_v2, word *start, size_t size) {
    return standin_cuMemAddressReserve(start, size, 0, (void *)(0x7000ull << 32) + (++serial << 26));
}

API(cuMemFree_v2, word start) {
    int at = allocation_at(start);
    munmap((void *)start, allocations[at].size);
    allocations[at] = allocations[--allocation_count];
    return 0;
}

API(cuMemGetAddressRange_v2, word *start, word *size, word address) {
    int at = allocation_at(address);
    return at < 0 ? 1 : (*start = allocations[at].start, *size = allocations[at].size, 0);
}

API(cuPointerGetAttribute, word *value, int kind, word address) {
    int at = allocation_at(address);
    return at < 0 ? 1 : (*value = kind == 2 ? 2 : kind == 11 ? allocations[at].start : 0, 0);
}

API(cuModuleLoadData, Module **module, char *image) { TOLD(5, ((void *[]){module, image}), 0, load(module, image)); }
API(cuModuleGetGlobal_v2, int **address, word *size, Module *module) {
    return *address = &module->calls, *size = sizeof(int), 0;
}

API(cuModuleGetFunction, Function **function, Module *module, char *name) {
    *function = calloc(1, sizeof **function);
    (*function)->module = module;
    (*function)->attributes[CU_FUNC_ATTRIBUTE_NUM_REGS] = atoi(getenv("STANDIN_REGISTERS"));
    return strcpy((*function)->name, name), 0;
}

API(cuFuncGetModule, Module **module, Function *function) { return *module = function->module, 0; }
API(cuFuncGetName, char **name, Function *function) { return *name = function->name, 0; }
API(cuFuncGetAttribute, int *value, int kind, Function *function) { return *value = function->attributes[kind], 0; }
API(cuFuncGetParamInfo, void *function, word index, word *offset, word *size) {
    return *offset = 0, *size = 8, index > 0;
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
API(cuGraphDestroyNode, Node *node) { return node->gone = 1, 0; }
API(cuGraphNodeGetType, Node *node, int *kind) { return *kind = 0; }

API(cuGraphLaunch, Graph *exec, void *stream) {
    struct {
        Graph *exec;
        void *stream;
    } p = {exec, stream};
    TOLD(3, &p, 0,
         for (Node *n = p.exec->nodes; n < p.exec->nodes + p.exec->count; n++)
             run(n->function, n->ctas, stream, n->table, n->id));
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

API(cuGraphNodeFindInClone, Node **copy, Node *node, Graph *clone) {
    for (*copy = clone->nodes; (*copy)->origin != node;) ++*copy;
    return 0;
}

API(cuGraphKernelNodeGetParams_v2, Node *node, CUDA_KERNEL_NODE_PARAMS *parameters) {
    return *parameters =
               (CUDA_KERNEL_NODE_PARAMS){(void *)node->function, node->ctas, 1, 1, 32, 1, 1, 0, (void **)node->table},
           0;
}

API(cuptiSubscribe, word *handle, CUpti_CallbackFunc given) {
    return getenv("STANDIN_TAKEN") ? 39 : (*handle = 1, callback = given, 0);
}
API(cuptiGetResultString, int status, const char **name) {
    return *name = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", 0;
}
API(cuptiGetCallbackName, int domain, unsigned id, const char **name) {
    return id < sizeof names / sizeof *names ? (*name = names[id], 0) : 1;
}
API(cuptiActivityRegisterTimestampCallback, CUpti_TimestampCallbackFunc given) { return now = given, 0; }
API(cuptiActivityRegisterCallbacks, void *ask, CUpti_BuffersCallbackCompleteFunc given) { return deliver = given, 0; }
API(cuptiGetGraphNodeId, Node *node, word *id) { return *id = node->id, 0; }
API(cuptiGetStreamIdEx, void *context, word stream, int per_thread, uint32_t *id) { return *id = stream, 0; }
API(cuptiActivityEnable, int kind) {
    return activities = realloc(activities, sizeof *activities << 18), is_recording = 1, 0;
}

API(cuptiActivityFlushAll, int forced) {
    if (forced && is_recording--) deliver(0, 0, (uint8_t *)activities, 0, activity_count * sizeof *activities);
    return 0;
}

API(cuptiActivityGetNextRecord, CUpti_ActivityKernel9 *first, size_t size, CUpti_ActivityKernel9 **record) {
    *record = *record ? *record + 1 : first;
    return (char *)*record >= (char *)first + size;
}
