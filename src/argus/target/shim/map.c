// A hash table from words to words, with open addressing.
#include "shim.h"

// splitmix64's finaliser.
uint64_t mixed(uint64_t seed, uint64_t value) {
    uint64_t x = seed * 0x9e3779b97f4a7c15ull + value;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

static uint64_t slot_of(const Map *map, uint64_t key) {
    uint64_t slot = mixed(1, key) % map->capacity;
    while (map->keys[slot] && map->keys[slot] != key) slot = (slot + 1) % map->capacity;
    return slot;
}

uint64_t map_get(const Map *map, uint64_t key) {
    lock();
    uint64_t value = map->capacity ? map->values[slot_of(map, key)] : 0;
    unlock();
    return value;
}

static void grow(Map *map) {
    Map old = *map;
    uint64_t capacity = old.capacity ? 2 * old.capacity : 1024, *words = calloc(2 * capacity, sizeof *words);
    if (!words) abort();
    *map = (Map){words, words + capacity, capacity, 0};
    for (uint64_t slot = 0; slot < old.capacity; slot++)
        if (old.values[slot]) map_put(map, old.keys[slot], old.values[slot]);
    free(old.keys);
}

void map_put(Map *map, uint64_t key, uint64_t value) {
    if (!key) return;
    lock();
    if (2 * map->count >= map->capacity) grow(map);
    uint64_t slot = slot_of(map, key);
    map->count += !map->keys[slot];
    map->keys[slot] = key;
    map->values[slot] = value;
    unlock();
}

void map_clear(Map *map) {
    lock();
    free(map->keys);
    *map = (Map){0};
    unlock();
}
