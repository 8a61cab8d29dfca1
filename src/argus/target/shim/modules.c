// Copies of the cubins that the driver has loaded. CUPTI shows each once, and doesn't say which handle it got.
#include "shim.h"

// In target/native/events.py too. `handle` is known only where the program loaded the module itself.
typedef struct Module {
    struct Module *next;
    uint64_t id, handle, file, size_bytes;
    char image[];
} Module;

bool keeps_all_modules;
static Module *modules;
static __thread Module *latest;

static bool holds(const char *image, size_t size_bytes, const char *name) {
    return memmem(image, size_bytes, name, strlen(name) + 1);
}

void module_loaded(const CUpti_ModuleResourceData *loaded) {
    if (!keeps_all_modules && !holds(loaded->pCubin, loaded->cubinSize, ".debug_line")) return;
    Module *module = malloc(sizeof *module + loaded->cubinSize);
    if (!module) return;
    *module = (Module){.id = loaded->moduleId, .size_bytes = loaded->cubinSize};
    memcpy(module->image, loaded->pCubin, loaded->cubinSize);
    lock();
    module->next = modules;
    modules = latest = module;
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
