// When collection begins, pauses and ends. The file `stop` ends it in every process, and each answers with PID.done.
#include "shim.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>

#define TICK_US 50000
#define TICKS_PER_FLUSH 40

__thread int own_depth;
static __thread uint64_t pause_start_ns;
static uint64_t duration_ns, most_entries, entries, first_ns, paused_ns;
static const char *counted_region;
static uint64_t all_paused_ns;
static int pausing;
static volatile bool collecting, was_started, is_over, is_finished, is_watched, is_injected, is_left_running;

int argus_collecting(void) { return collecting; }

static void touch(const char *name) {
    char path[PATH_BYTES];
    log_path(path, name);
    close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

// The first start discards what came before it.
void argus_start(void) {
    if (is_over || (was_started && collecting)) return;
    if (!was_started) {
        was_started = true;
        entries = first_ns = paused_ns = 0;
        launches_unmute();
        sampling_restart();
        ask_agent(&(Event){START});
    }
    lock();
    log_write((Record){STARTED, .start_ns = now_ns()});
    collecting = true;
    ranges_log_open();
    unlock();
}

void argus_stop(void) {
    if (collecting) log_write((Record){STOPPED, .start_ns = now_ns()});
    collecting = false;
    if (counted_region && !strcmp(counted_region, "argus.stop") && ++entries >= most_entries) is_over = true;
}

static void count(uint64_t more) {
    if (most_entries && __atomic_add_fetch(&entries, more, __ATOMIC_SEQ_CST) >= most_entries) {
        is_over = true;
        argus_stop();
    }
}

void bounds_count_launches(uint64_t launches) {
    if (!first_ns && launches) first_ns = now_ns(), paused_ns = 0;
    if (!counted_region) count(launches);
}

void bounds_count_range(const char *name) {
    if (collecting && !first_ns && !cupti_path) first_ns = now_ns();  // without a GPU nothing is launched
    if (collecting && counted_region && (!strcmp(counted_region, name) || !fnmatch(counted_region, name, 0))) count(1);
}

EXPORT void argus_own(int by) { own_depth += by; }

void argus_pause(void) {
    __atomic_add_fetch(&pausing, 1, __ATOMIC_SEQ_CST);
    pause_start_ns = now_ns();
}

void argus_resume(void) {
    uint64_t end_ns = now_ns();
    log_write((Record){PAUSE, .place = thread_id(), .start_ns = pause_start_ns, .end_ns = end_ns});
    __atomic_add_fetch(&paused_ns, end_ns - pause_start_ns, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&all_paused_ns, end_ns - pause_start_ns, __ATOMIC_SEQ_CST);
    __atomic_sub_fetch(&pausing, 1, __ATOMIC_SEQ_CST);
}

uint64_t running_ns(void) { return now_ns() - all_paused_ns; }

void argus_finish(void) {
    if (__atomic_exchange_n(&is_finished, true, __ATOMIC_SEQ_CST)) return;
    collecting = false;
    steps_log_describing();
    sampling_end(NULL);
    argus_report_muted();
    ask_agent(&(Event){END});
    cupti_flush(true);
}

static void *watch(void *unused) {
    char stop[PATH_BYTES], done[32];
    log_path(stop, "stop");
    for (uint64_t tick = 1; !is_finished; tick++) {
        usleep(TICK_US);
        bool is_due = duration_ns && first_ns && now_ns() - first_ns >= duration_ns + paused_ns;
        if (!pausing && (is_over || is_due || !access(stop, F_OK))) {
            is_over = true;
            argus_stop();
            argus_finish();
            if (is_left_running) cupti_rest();
            snprintf(done, sizeof done, "%d.done", getpid());
            touch(done);
            touch("stop");
        } else if (tick % TICKS_PER_FLUSH == 0 && !pausing) {
            cupti_flush(false);  // so that a process that is killed loses little
        }
    }
    return NULL;
}

void bounds_watch(void) {
    if (!is_injected || __atomic_exchange_n(&is_watched, true, __ATOMIC_SEQ_CST)) return;
    pthread_t thread;
    sigset_t all, before;  // the program's signals stay with its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, watch, NULL)) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void in_child(void) {
    log_forget_parent();
    regions_forget_parent();
    is_watched = false;
    entries = first_ns = paused_ns = pausing = 0;
    cupti_forget_parent();
    agent_forget_parent();
    memory_forget_parent();
    idle_forget_parent();
    steps_forget_parent();
    sampling_forget_parent();
    launches_unmute();
}

// For a process that measures itself.
EXPORT void argus_open(const char *folder, const char *cupti, int timeline, int all_modules, int waiting) {
    log_open(folder);
    cupti_path = cupti ? strdup(cupti) : NULL;
    records_timeline = timeline;
    keeps_all_modules = all_modules;
    cupti_forget_parent();
    was_started = is_over = is_finished = false;
    collecting = !waiting;
}

EXPORT void argus_close(void) {
    argus_finish();
    argus_unsubscribe();
    records_timeline = false;
    log_close();
}

static uint64_t setting(const char *name) { return getenv(name) ? strtoull(getenv(name), NULL, 10) : 0; }
static char *text_setting(const char *name) { return getenv(name) && *getenv(name) ? strdup(getenv(name)) : NULL; }

// The variables are set by runtime/injection.py.
__attribute__((constructor)) static void loaded(void) {
    pthread_atfork(lock, unlock, in_child);
    // A program that was left running starts processes after the folder has gone.
    if (!(is_injected = getenv("ARGUS_LOGS") && !access(getenv("ARGUS_LOGS"), F_OK))) return;
    argus_open(getenv("ARGUS_LOGS"), text_setting("ARGUS_CUPTI"), setting("ARGUS_TIMELINE"),
               setting("ARGUS_ALL_MODULES"), setting("ARGUS_WAITING"));
    log_variables();
    const char *ranks[] = {"SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "RANK"};
    for (int at = 0; at < 3; at++)
        if (getenv(ranks[at])) argus_set_rank(setting(ranks[at]));
    agent_socket = text_setting("ARGUS_NATIVE_SOCKET");
    counted_region = text_setting("ARGUS_STOP_REGION");
    is_left_running = setting("ARGUS_LEFT_RUNNING");
    samples_steps = setting("ARGUS_SAMPLING");
    duration_ns = setting("ARGUS_DURATION_NS");
    most_entries = setting("ARGUS_STOP_AFTER");
}

// The driver calls this from cuInit, through CUDA_INJECTION64_PATH.
EXPORT int InitializeInjection(void) {
    if (is_injected && !argus_subscribe()) atexit(argus_finish);
    return 1;
}
