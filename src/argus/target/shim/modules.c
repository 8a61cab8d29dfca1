// Copies of the cubins that the driver has loaded. CUPTI shows each once, and doesn't say which handle it got.
#include "shim.h"

#include <cupti_pcsampling.h>

// Of the modules that are kept only in case they are sampled.
#define MOST_UNLISTED_BYTES (1ull << 30)

// In target/native/events.py too. `handle` is known only where the program loaded the module itself.
typedef struct Module {
    struct Module *next;
    uint64_t id, handle, file, size_bytes;
    char image[];
} Module;

bool keeps_all_modules;
static Module *modules, *unlisted;
static uint64_t unlisted_bytes;
static Map crcs, stored;
static __thread Module *latest;

static bool holds(const char *image, size_t size_bytes, const char *name) {
    return memmem(image, size_bytes, name, strlen(name) + 1);
}

void module_loaded(const CUpti_ModuleResourceData *loaded) {
    bool is_listed = keeps_all_modules || holds(loaded->pCubin, loaded->cubinSize, ".debug_line");
    if (!is_listed && (!samples_steps || (unlisted_bytes += loaded->cubinSize) > MOST_UNLISTED_BYTES)) return;
    Module *module = malloc(sizeof *module + loaded->cubinSize);
    if (!module) return;
    *module = (Module){.id = loaded->moduleId, .size_bytes = loaded->cubinSize};
    memcpy(module->image, loaded->pCubin, loaded->cubinSize);
    lock();
    module->next = is_listed ? modules : unlisted;
    if (is_listed) modules = latest = module;
    else unlisted = module;
    unlock();
}

void module_unloading(const CUpti_ModuleResourceData *unloading) {
    lock();
    for (Module **link = &modules; *link; link = &(*link)->next) {
        Module *module = *link;
        if (module->id != unloading->moduleId) continue;
        *link = module->next;
        if (latest == module) latest = NULL;
        free(module);
        break;
    }
    unlock();
}

// It only reads memory, so it may run under the lock.
static uint64_t crc_of(const Module *module) {
    CUpti_GetCubinCrcParams asked = {CUpti_GetCubinCrcParamsSize, module->size_bytes, module->image};
    if (!map_get(&crcs, module->id + 1) && !CUPTI(cuptiGetCubinCrc, &asked)) map_put(&crcs, module->id + 1, asked.cubinCrc);
    return map_get(&crcs, module->id + 1);
}

void module_store(uint64_t crc) {
    if (!crc || map_get(&stored, crc)) return;
    map_put(&stored, crc, 1);
    lock();
    const Module *found = modules;
    while (found && crc_of(found) != crc) found = found->next;
    for (const Module *other = unlisted; other && !found; other = other->next) found = crc_of(other) == crc ? other : NULL;
    char name[64], path[PATH_BYTES];
    snprintf(name, sizeof name, "%d.%llu.module", getpid(), (unsigned long long)crc);
    log_path(path, name);
    FILE *file = found ? fopen(path, "we") : NULL;
    if (file && (fwrite(found->image, found->size_bytes, 1, file) != 1) | fclose(file)) unlink(path);
    unlock();
}

void module_call_begins(void) { latest = NULL; }

void module_call_ended(CUmodule handle, const char *file) {
    if (latest) latest->handle = (uint64_t)handle, latest->file = intern(file);
}

// The next module, from the latest on, that has a kernel of this name. One with the handle is the only answer.
EXPORT const Module *argus_module(const char *section, uint64_t handle, const Module *after) {
    lock();
    const Module *found = modules;
    while (found && (!handle || found->handle != handle)) found = found->next;
    if (found) found = after ? NULL : found;
    else
        for (found = after ? after->next : modules; found; found = found->next)
            if (!found->handle && holds(found->image, found->size_bytes, section)) break;
    unlock();
    return found;
}
