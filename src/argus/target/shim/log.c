// A process's log: PID.log has its records, and PID.names the strings that they number, each ended by a zero byte.
// Records go to a mapping of the file, so that they outlive a process that is killed.
#include "shim.h"

#include <fcntl.h>
#include <sys/mman.h>

#define WINDOW_RECORDS 16384
#define WINDOW_BYTES (WINDOW_RECORDS * sizeof(Record))

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static char *folder, **names;
static uint32_t name_count, names_written;
static Map name_ids;
static int log_file = -1, names_file = -1;
static Record *window, *first_record;
static uint64_t written;
static uint32_t rank;
// What model/membership.py reads.
static const char *const VARIABLES[] = {
    "RANK",         "WORLD_SIZE",   "GROUP_RANK",   "GROUP_WORLD_SIZE", "TORCHELASTIC_RUN_ID", "MASTER_PORT",
    "SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID", "SLURMD_NODENAME",  "SLURM_STEP_NODELIST", "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
};
#define VARIABLE_COUNT (sizeof VARIABLES / sizeof *VARIABLES)
static uint32_t variables[VARIABLE_COUNT][2];

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

uint32_t intern(const char *text) {
    if (!text || !*text) return 0;
    uint64_t key = 0xcbf29ce484222325ull;  // FNV-1a
    for (const char *at = text; *at; at++) key = (key ^ (unsigned char)*at) * 0x100000001b3ull;
    lock();
    uint32_t id;
    while ((id = map_get(&name_ids, key | 1)) && strcmp(names[id - 1], text)) key += 2;
    if (!id) {
        if (name_count % 1024 == 0) names = realloc(names, (name_count + 1024) * sizeof *names);
        if (!names || !(names[name_count] = strdup(text))) abort();
        map_put(&name_ids, key | 1, id = ++name_count);
    }
    unlock();
    return id;
}

EXPORT uint32_t argus_intern(const char *text) { return intern(text); }

const char *argus_name(uint32_t id) {
    lock();
    const char *text = id && id <= name_count ? names[id - 1] : "";
    unlock();
    return text;
}

void log_path(char path[PATH_BYTES], const char *name) {
    snprintf(path, PATH_BYTES, "%s/%s", folder ? folder : "/nonexistent", name);
}

static int create(const char *suffix) {
    char name[32], path[PATH_BYTES];
    snprintf(name, sizeof name, "%d.%s", getpid(), suffix);
    log_path(path, name);
    unlink(path);  // a process that has called exec keeps its number
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

// Space is taken first, since a store to a mapping that the disk can't hold kills the process.
static Record *mapped(uint64_t offset, size_t size_bytes) {
    if (posix_fallocate(log_file, offset, size_bytes)) return NULL;
    void *address = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, log_file, offset);
    return address == MAP_FAILED ? NULL : address;
}

static bool names_are_written(void) {
    for (; names_written < name_count; names_written++) {
        ssize_t size = strlen(names[names_written]) + 1;
        if (write(names_file, names[names_written], size) != size) return false;
    }
    return true;
}

// Read while the library loads: later, getenv could race with the program's setenv.
void log_variables(void) {
    for (size_t at = 0; at < VARIABLE_COUNT; at++)
        if ((variables[at][1] = intern(getenv(VARIABLES[at])))) variables[at][0] = intern(VARIABLES[at]);
}

// The first record has the rank in `stream`, and counts in `size_bytes` those that couldn't be written.
static void begin(void) {
    log_file = create("log");
    names_file = create("names");
    if (!(first_record = mapped(0, sizeof(Record))) || !(window = mapped(0, WINDOW_BYTES))) return;
    window[written++] = (Record){PROCESS, .place = getpid(), .start_ns = now_ns(), .stream = rank};
    for (size_t at = 0; at < VARIABLE_COUNT; at++)
        if (variables[at][0]) window[written++] = (Record){VARIABLE, variables[at][0], variables[at][1]};
    bounds_watch();
}

void log_write(Record record) {
    lock();
    if (folder && log_file < 0) begin();
    if (window && written % WINDOW_RECORDS == 0) {
        munmap(window, WINDOW_BYTES);
        window = mapped(written * sizeof(Record), WINDOW_BYTES);
    }
    if (window && !names_are_written()) window = NULL;
    if (window) window[written++ % WINDOW_RECORDS] = record;
    else if (first_record) first_record->size_bytes++;
    unlock();
}

EXPORT uint32_t argus_rank(void) { return rank; }

void argus_set_rank(uint32_t given) {
    lock();
    rank = given;
    if (first_record) first_record->stream = rank;
    unlock();
}

void argus_problem(const char *message) { log_write((Record){PROBLEM, intern(message), .start_ns = now_ns()}); }

static void release(void) {
    if (window) munmap(window, WINDOW_BYTES);
    if (first_record) munmap(first_record, sizeof(Record));
    if (log_file >= 0) close(log_file);
    if (names_file >= 0) close(names_file);
    window = first_record = NULL;
    log_file = names_file = -1;
    written = names_written = 0;
}

void log_open(const char *path) {
    log_close();
    folder = strdup(path);
}

void log_close(void) {
    lock();
    release();
    folder = NULL;
    unlock();
}

void log_forget_parent(void) {
    mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    release();
}
