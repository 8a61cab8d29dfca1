// CUPTI's PC sampling of one context. Kernels run side by side as they would, and none is patched.
#include "shim.h"

#include <cupti_pcsampling.h>

#define MOST_REASONS 128
#define BUFFER_PCS 4096
#define HARDWARE_BYTES (128 << 20)
#define DRAINING_MS 5
// Each SM takes a sample every 2^n cycles. Reading a million takes about 0.15 s, which a step of 8 ms gives at the least n.
#define LEAST_EXPONENT 11
#define STEP_NS_AT_LEAST 8000000
// Makes a call with these parameters, and returns from the function if it fails.
#define TRY(name, type, ...)                                                     \
    ({                                                                           \
        CUptiResult failure_ = CUPTI(name, &(type){type##Size, NULL, __VA_ARGS__}); \
        if (failure_) return failure_;                                           \
    })
#define ATTRIBUTE(name, ...) {CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name, .attributeData.__VA_ARGS__}

static const char STALLED[] = "smsp__pcsamp_warps_issue_stalled_";
static CUpti_PCSamplingData configured, taken;
static Map reason_names;

static bool allocated(CUpti_PCSamplingData *data) {
    if (data->pPcData) return true;
    CUpti_PCSamplingPCData *pcs = calloc(BUFFER_PCS, sizeof *pcs);
    CUpti_PCSamplingStallReason *reasons = calloc(BUFFER_PCS * MOST_REASONS, sizeof *reasons);
    if (!pcs || !reasons) return free(pcs), free(reasons), false;
    for (int at = 0; at < BUFFER_PCS; at++) pcs[at].size = sizeof *pcs, pcs[at].stallReason = reasons + at * MOST_REASONS;
    *data = (CUpti_PCSamplingData){sizeof *data, BUFFER_PCS, .pPcData = pcs};
    return true;
}

static CUptiResult configure(CUcontext context, uint32_t exponent) {
    static char text[MOST_REASONS][CUPTI_STALL_REASON_STRING_SIZE];
    char *names[MOST_REASONS];
    uint32_t indices[MOST_REASONS];
    size_t count = 0;
    for (int at = 0; at < MOST_REASONS; at++) names[at] = text[at];
    TRY(cuptiPCSamplingGetNumStallReasons, CUpti_PCSamplingGetNumStallReasonsParams, context, &count);
    if (count > MOST_REASONS || !allocated(&configured) || !allocated(&taken)) return CUPTI_ERROR_OUT_OF_MEMORY;
    TRY(cuptiPCSamplingGetStallReasons, CUpti_PCSamplingGetStallReasonsParams, context, count, indices, names);
    for (size_t at = 0; at < count; at++)
        if (!strncmp(names[at], STALLED, strlen(STALLED)) && !strstr(names[at], "_not_issued"))
            map_put(&reason_names, indices[at] + 1, intern(names[at] + strlen(STALLED)));
    CUpti_PCSamplingConfigurationInfo attributes[] = {
        ATTRIBUTE(STALL_REASON, stallReasonData = {count, indices}),
        ATTRIBUTE(SAMPLING_DATA_BUFFER, samplingDataBufferData = {&configured}),
        ATTRIBUTE(SAMPLING_PERIOD, samplingPeriodData = {exponent}),
        ATTRIBUTE(COLLECTION_MODE, collectionModeData = {CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS}),
        ATTRIBUTE(ENABLE_START_STOP_CONTROL, enableStartStopControlData = {1}),
        ATTRIBUTE(HARDWARE_BUFFER_SIZE, hardwareBufferSizeData = {HARDWARE_BYTES}),
        ATTRIBUTE(WORKER_THREAD_PERIODIC_SLEEP_SPAN, workerThreadPeriodicSleepSpanData = {DRAINING_MS}),
    };
    TRY(cuptiPCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams, context,
        sizeof attributes / sizeof *attributes, attributes);
    TRY(cuptiPCSamplingStart, CUpti_PCSamplingStartParams, context);
    return CUPTI_SUCCESS;
}

static CUptiResult disable(CUcontext context) {
    TRY(cuptiPCSamplingDisable, CUpti_PCSamplingDisableParams, context);
    return CUPTI_SUCCESS;
}

// The window's `stream` gets the cycles between two samples.
CUptiResult pcs_begin(CUcontext context, uint64_t step_ns, Record *window) {
    uint32_t exponent = LEAST_EXPONENT;
    for (uint64_t limit_ns = 2 * STEP_NS_AT_LEAST; limit_ns < step_ns && exponent < 20; limit_ns *= 2) exponent++;
    window->stream = 1ull << exponent;
    TRY(cuptiPCSamplingEnable, CUpti_PCSamplingEnableParams, context);
    CUptiResult status = configure(context, exponent);
    if (status) disable(context);
    return status;
}

static void log_samples(CUpti_PCSamplingData *data, Record *window) {
    window->size_bytes += data->droppedSamples + data->hardwareBufferFull;
    for (size_t at = 0; at < data->totalNumPcs; at++) {
        const CUpti_PCSamplingPCData *pc = data->pPcData + at;
        uint32_t kernel = intern(pc->functionName);
        module_store(pc->cubinCrc);
        for (size_t each = 0; each < pc->stallReasonCount; each++) {
            uint32_t reason = map_get(&reason_names, pc->stallReason[each].pcSamplingStallReasonIndex + 1);
            if (reason)
                log_write((Record){PC_SAMPLES, kernel, reason, .start_ns = window->start_ns, .correlation = pc->cubinCrc,
                                   .stream = pc->pcOffset, .size_bytes = pc->stallReason[each].samples});
        }
    }
}

static CUptiResult take(CUcontext context, Record *window) {
    TRY(cuptiPCSamplingStop, CUpti_PCSamplingStopParams, context);
    do {
        TRY(cuptiPCSamplingGetData, CUpti_PCSamplingGetDataParams, context, &taken);
        log_samples(&taken, window);
    } while (taken.totalNumPcs || taken.remainingNumPcs);
    return CUPTI_SUCCESS;
}

// The window's `size_bytes` gets the number of samples that were dropped.
CUptiResult pcs_end(CUcontext context, Record *window) {
    CUptiResult status = take(context, window), disabled = disable(context);
    return status ?: disabled;
}
