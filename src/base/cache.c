#include "base/cache.h"

#include <string.h>

#include "base/lock.h"
#include "base/object.h"

/* Overwrites slot `i` by moving the earlier ones down, and puts `slot` first. */
static void put_first(tw_cache *cache, int i, struct tw_cache_slot slot) {
    memmove(cache->slots + 1, cache->slots, (size_t)i * sizeof slot);
    cache->slots[0] = slot;
}

void *tw_cache_find(tw_cache *cache, const void *key, size_t key_bytes) {
    void *found = NULL;
    tw_lock();
    for (int i = 0; !found && i < TW_CACHE_SLOTS && cache->slots[i].object; i++) {
        struct tw_cache_slot slot = cache->slots[i];
        if (slot.key_bytes == key_bytes && memcmp(slot.key, key, key_bytes) == 0) {
            put_first(cache, i, slot);
            found = tw_retain(slot.object);
        }
    }
    tw_unlock();
    return found;
}

void tw_cache_add(tw_cache *cache, const void *key, size_t key_bytes, const void *object) {
    tw_lock();
    void *forgotten = cache->slots[TW_CACHE_SLOTS - 1].object;
    put_first(cache, TW_CACHE_SLOTS - 1, (struct tw_cache_slot){key, key_bytes, tw_retain(object)});
    tw_unlock();
    tw_release(forgotten);
}

void tw_cache_clear(tw_cache *cache) {
    for (int i = 0; i < TW_CACHE_SLOTS; i++)
        tw_release(cache->slots[i].object);
    *cache = (tw_cache){0};
}
