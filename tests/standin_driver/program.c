// What tests/kernels/native.cu does, through the driver's own interface: program CUBIN [update | forever]
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

CUresult cuProfilerStart(void);
#undef cuGraphExecUpdate
CUresult cuGraphExecUpdate();

static CUfunction chase;
static CUdeviceptr table;
static CUstream stream;

static void launch(const char *region, int times) {
    nvtxRangePushA(region);
    while (times--) cuLaunchKernel(chase, 8, 1, 1, 32, 1, 1, 0, stream, (void *[]){&table}, 0);
    nvtxRangePop();
}

int main(int count, char **arguments) {
    static char image[1 << 20];
    const char *mode = count > 2 ? arguments[2] : "";
    CUmodule module;
    CUdeviceptr calls;
    size_t size;
    fread(image, 1, sizeof image, fopen(arguments[1], "rb"));
    cuInit(0);
    cuModuleLoadData(&module, image);
    cuModuleGetFunction(&chase, module, "_Z5chasePPi");
    cuStreamCreate(&stream, 0);
    cuMemAlloc(&table, 16);
    for (int at = 0; at < 2; at++) cuMemAlloc((CUdeviceptr *)table + at, 4096);
    launch("before", 1);
    cuProfilerStart();
    launch("eager", 1000);
    if (!strcmp(mode, "forever")) launch("eager", 1), fclose(fopen("looping", "w"));
    while (!strcmp(mode, "forever")) launch("eager", 1), nanosleep(&(struct timespec){0, 1000000}, 0);

    CUgraph graph;
    CUgraphExec executable;
    nvtxRangePushA("set_up");
    cuStreamBeginCapture(stream, 0);
    launch("first", 1), launch("second", 1);
    cuStreamEndCapture(stream, &graph);
    nvtxRangePop();
    cuGraphInstantiate(&executable, graph, 0);
    if (!strcmp(mode, "update")) cuGraphExecUpdate(executable);
    nvtxRangePushA("replay");
    for (int replay = 0; replay < 10; replay++) cuGraphLaunch(executable, stream);
    nvtxRangePop();
    cuModuleGetGlobal(&calls, &size, module, "calls");
    printf("sums %d %d, calls %d\n", *((int **)table)[0], *((int **)table)[1], *(int *)calls);
}
