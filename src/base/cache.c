#include "base/cache.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/object.h"

typedef struct tw_cache_entry {
    struct tw_cache_entry *older;
    void *object;
    int64_t bytes;
    size_t key_bytes;
    char key[];
} entry;

static size_t length_of(const tw_key *key) {
    return key->parts[0].bytes + key->parts[1].bytes + key->parts[2].bytes;
}

static bool matches(const entry *e, const tw_key *key) {
    bool same = e->key_bytes == length_of(key);
    for (size_t i = 0, at = 0; same && i < TW_KEY_PARTS; at += key->parts[i++].bytes)
        same =
            !key->parts[i].bytes || !memcmp(e->key + at, key->parts[i].data, key->parts[i].bytes);
    return same;
}

static entry *take_out(tw_cache *cache, const tw_key *key) {
    entry **link = &cache->latest;
    while (*link && !matches(*link, key))
        link = &(*link)->older;
    entry *found = *link;
    if (found)
        *link = found->older;
    return found;
}

void *tw_cache_find(tw_cache *cache, const tw_key *key) {
    tw_lock();
    entry *found = take_out(cache, key);
    if (found) {
        found->older = cache->latest;
        cache->latest = found;
    }
    void *object = found ? tw_retain(found->object) : NULL;
    tw_unlock();
    return object;
}

void tw_cache_add(tw_cache *cache, const tw_key *key, const void *object, int64_t bytes,
                  int64_t budget) {
    entry *added = bytes <= budget ? malloc(sizeof *added + length_of(key)) : NULL;
    if (!added)
        return;
    *added = (entry){NULL, tw_retain(object), bytes, length_of(key)};
    for (size_t i = 0, at = 0; i < TW_KEY_PARTS; at += key->parts[i++].bytes)
        if (key->parts[i].bytes)
            memcpy(added->key + at, key->parts[i].data, key->parts[i].bytes);
    tw_lock();
    entry *replaced = take_out(cache, key);
    added->older = cache->latest;
    cache->latest = added;
    entry **link = &added->older;
    for (int kept = 1; *link && kept < TW_CACHE_ENTRIES && (bytes += (*link)->bytes) <= budget;
         kept++)
        link = &(*link)->older;
    if (replaced)
        replaced->older = *link;
    tw_cache evicted = {replaced ? replaced : *link};
    *link = NULL;
    tw_unlock();
    tw_cache_clear(&evicted);
}

void tw_cache_clear(tw_cache *cache) {
    for (entry *e; (e = cache->latest); free(e)) {
        cache->latest = e->older;
        tw_release(e->object);
    }
}
