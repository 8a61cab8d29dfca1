// Loading or unloading code waits for all of a context's work, which may itself be waiting for the host. So the agent
// does that only while the context is idle, and other threads' new work waits until it has.
#include "shim.h"

// Time for short kernels to end, once no more are coming. It is no wait for the GPU: at its end the answer is no.
#define GRACE_NS (20 * 1000 * 1000)
#define HOLD_NS (3 * NS_PER_S)

static int held, calls, calls_made;
static __thread bool is_calling;

void work_begins(void) {
    if (is_calling) return;
    is_calling = true;
    __atomic_add_fetch(&calls_made, 1, __ATOMIC_RELAXED);
    for (uint64_t start_ns = 0;; usleep(POLL_US)) {
        __atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST);
        if (!__atomic_load_n(&held, __ATOMIC_SEQ_CST)) return;
        if (!start_ns) start_ns = now_ns();
        if (now_ns() - start_ns > HOLD_NS) return;  // this thread may have a lock that the agent needs
        __atomic_sub_fetch(&calls, 1, __ATOMIC_SEQ_CST);
    }
}

void work_ends(void) {
    if (is_calling) __atomic_sub_fetch(&calls, 1, __ATOMIC_SEQ_CST);
    is_calling = false;
}

EXPORT int argus_calls_made(void) { return calls_made; }

void argus_let_go(void) { __atomic_sub_fetch(&held, 1, __ATOMIC_SEQ_CST); }

// Succeeds if the current context is idle, which it then stays until argus_let_go. Recording its work would end any capture.
CUresult argus_hold(void) {
    __atomic_add_fetch(&held, 1, __ATOMIC_SEQ_CST);
    uint64_t start_ns = now_ns();
    while (__atomic_load_n(&calls, __ATOMIC_SEQ_CST) && now_ns() - start_ns < GRACE_NS) usleep(POLL_US);
    CUcontext context;
    CUevent event;
    CUresult status = CUDA_ERROR_NOT_READY;
    if (!__atomic_load_n(&calls, __ATOMIC_SEQ_CST) && !argus_capturing() && !DRIVER(cuCtxGetCurrent, &context) &&
        !(status = DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING))) {
        if (!(status = DRIVER(cuCtxRecordEvent, context, event)))
            while ((status = DRIVER(cuEventQuery, event)) == CUDA_ERROR_NOT_READY && now_ns() - start_ns < GRACE_NS)
                usleep(POLL_US);
        DRIVER(cuEventDestroy_v2, event);
    }
    if (status) argus_let_go();
    return status;
}

void idle_forget_parent(void) { held = calls = is_calling = 0; }
