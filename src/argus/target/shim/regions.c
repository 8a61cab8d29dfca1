// The host regions that are open on each thread: Argus's own, PyTorch's and NVTX's, in the order of their opening.
#include "shim.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

typedef struct {
    uint64_t serial;
    const void *family;
    uint32_t name, path;
} Open;

typedef struct Thread {
    struct Thread *next;
    uint32_t id, depth, capacity;
    bool is_autograd;
    Open *open;
} Thread;

static Thread *threads;
static __thread Thread *own;
static uint64_t last_serial;
// PyTorch runs a backward pass on threads of its own, while the thread that asked for it waits.
static uint32_t lent_path;
static const char markers = 0;

static Thread *this_thread(void) {
    if (!own) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        if (!(own = calloc(1, sizeof *own))) abort();
        lock();
        *own = (Thread){threads, syscall(SYS_gettid), .is_autograd = !strncmp(name, "pt_autograd", 11)};
        threads = own;
        unlock();
    }
    return own;
}

uint32_t thread_id(void) { return this_thread()->id; }

bool is_autograd_thread(void) { return this_thread()->is_autograd; }

void regions_forget_parent(void) {
    if ((threads = own)) own->id = syscall(SYS_gettid), own->next = NULL;
}

static uint32_t joined(uint32_t outer, uint32_t name) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", argus_name(outer), argus_name(name));
    return outer ? intern(path) : name;
}

static uint32_t path_at(const Thread *thread, uint32_t depth) {
    return depth ? thread->open[depth - 1].path : thread->is_autograd ? lent_path : 0;
}

uint32_t argus_path(void) {
    lock();
    uint32_t path = path_at(this_thread(), this_thread()->depth);
    unlock();
    return path;
}

// What `path` has beyond the regions that it shares with `outer`.
uint32_t path_below(uint32_t path, uint32_t outer) {
    const char *text = argus_name(path), *other = argus_name(outer), *rest = text;
    for (size_t at = 0; *other; at++) {
        bool ends = !text[at] || text[at] == '/', other_ends = !other[at] || other[at] == '/';
        if (ends && other_ends) rest = text + at + (text[at] == '/');
        if (!text[at] || text[at] != other[at]) break;
    }
    return intern(rest);
}

// A region's name has no slash, and doesn't open with a bracket.
static uint32_t region_name(const char *given) {
    char name[256];
    snprintf(name, sizeof name, "%s%s", given && *given == '(' ? "_" : "", given && *given ? given : "unnamed");
    for (char *slash = name; (slash = strchr(slash, '/'));) *slash = '|';
    return intern(name);
}

static void log_entry(const Thread *thread, const Open *open, uint64_t time_ns) {
    if (records_timeline && argus_collecting())
        log_write((Record){ENTERED, 0, open->path, thread->id, time_ns, .correlation = open->serial});
}

// For the start of collection.
void ranges_log_open(void) {
    for (const Thread *thread = threads; thread; thread = thread->next)
        for (uint32_t depth = 0; depth < thread->depth; depth++) log_entry(thread, &thread->open[depth], now_ns());
}

uint64_t range_open(const char *given, const void *family) {
    Thread *thread = this_thread();
    lock();
    if (thread->depth == thread->capacity &&
        !(thread->open = realloc(thread->open, (thread->capacity += 16) * sizeof(Open))))
        abort();
    uint32_t name = region_name(given), path = joined(path_at(thread, thread->depth), name);
    uint64_t serial = ++last_serial;
    thread->open[thread->depth++] = (Open){serial, family, name, path};
    log_entry(thread, &thread->open[thread->depth - 1], now_ns());
    unlock();
    return serial;
}

// Those opened after it stay open, and go on under another path.
static void close_at(Thread *thread, uint32_t depth) {
    uint64_t time_ns = now_ns();
    uint32_t name = thread->open[depth].name;
    for (uint32_t at = thread->depth; records_timeline && argus_collecting() && at-- > depth;)
        log_write((Record){LEFT, .end_ns = time_ns, .correlation = thread->open[at].serial});
    for (thread->depth--; depth < thread->depth; depth++) {
        Open *moved = &thread->open[depth];
        *moved = moved[1];
        moved->path = joined(path_at(thread, depth), moved->name);
        log_entry(thread, moved, time_ns);
    }
    bounds_count_range(argus_name(name));
}

static bool closed_on(Thread *thread, uint64_t serial, const void *family, uint32_t name) {
    for (uint32_t depth = thread->depth; depth--;) {
        const Open *open = &thread->open[depth];
        if (serial ? open->serial == serial : open->family == family && (!name || open->name == name)) {
            close_at(thread, depth);
            return true;
        }
    }
    return false;
}

void range_close(uint64_t serial, const void *family, uint32_t name) {
    lock();
    if (!closed_on(this_thread(), serial, family, name) && serial)
        for (Thread *thread = threads; thread && !closed_on(thread, serial, NULL, 0);) thread = thread->next;
    unlock();
}

EXPORT void argus_enter(const char *name) { range_open(name, &markers); }
EXPORT void argus_leave(const char *name) { range_close(0, &markers, region_name(name)); }

// Returns the path that was lent before.
EXPORT uint32_t argus_lend(uint32_t path) { return __atomic_exchange_n(&lent_path, path, __ATOMIC_SEQ_CST); }

EXPORT void argus_collective(const char *name, uint64_t start_ns) {
    if (records_timeline && argus_collecting())
        log_write((Record){HOST_COLLECTIVE, intern(name), argus_path(), thread_id(), start_ns, now_ns()});
}
