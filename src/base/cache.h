/* A small thread-safe cache of shared objects that forgets the least recently used. A pattern keeps
 * its schedules in one, and a matrix its plans. Keys are compared as bytes, padding included. */
#ifndef TW_BASE_CACHE_H
#define TW_BASE_CACHE_H

#include <stddef.h>

/* Enough for the widths and layouts that one layer meets; each may hold a copy of the matrix. */
enum { TW_CACHE_SLOTS = 16 };

/* Start from zeros. */
typedef struct {
    struct tw_cache_slot {
        const void *key;
        size_t key_bytes;
        void *object;
    } slots[TW_CACHE_SLOTS]; /* the latest first */
} tw_cache;

/* A new reference to the object, or NULL. */
void *tw_cache_find(tw_cache *cache, const void *key, size_t key_bytes);

/* Takes a reference of its own. The key is not copied: it must live as long as the object. */
void tw_cache_add(tw_cache *cache, const void *key, size_t key_bytes, const void *object);

void tw_cache_clear(tw_cache *cache);

#endif
