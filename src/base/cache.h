/* A thread-safe LRU cache of shared objects, bounded in bytes and in entries. */
#ifndef TW_BASE_CACHE_H
#define TW_BASE_CACHE_H

#include <stddef.h>
#include <stdint.h>

enum { TW_CACHE_ENTRIES = 64, TW_KEY_PARTS = 3 };

/* Compared as bytes, padding included. Unused parts are empty. */
typedef struct {
    struct {
        const void *data;
        size_t bytes;
    } parts[TW_KEY_PARTS];
} tw_key;

/* Zero-initialise it. */
typedef struct {
    struct tw_cache_entry *latest;
} tw_cache;

/* A new reference to the object, or NULL. */
void *tw_cache_find(tw_cache *cache, const tw_key *key);

/* Copies the key and retains the object, which weighs `bytes`, in place of any other with that key,
 * and evicts down to `budget`. An object that passes the budget alone, or for whose entry there is
 * no memory, is not kept. */
void tw_cache_add(tw_cache *cache, const tw_key *key, const void *object, int64_t bytes,
                  int64_t budget);

void tw_cache_clear(tw_cache *cache);

#endif
