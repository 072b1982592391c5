/* Allocation with checked sizes. Each call sets the error message when it returns NULL, so a caller
 * need only return TW_ERROR_MEMORY. Everything is released with free(). */
#ifndef TW_BASE_MEMORY_H
#define TW_BASE_MEMORY_H

#include <stdlib.h>

#include "base/sizes.h"
#include "base/status.h"

/* Uninitialised, on a cache-line boundary. */
void *tw_allocate(int64_t count, size_t size);

/* Zeroed. Large ones cost no memory until they are written. */
void *tw_allocate_zeros(int64_t count, size_t size);

/* Asks for huge pages under a large array that is about to be filled, as NumPy does: faults on
 * small pages take several times as long as the copy. `memory` may be NULL. */
void tw_prefer_huge_pages(void *memory, int64_t count, size_t size);

/* An array that doubles as it fills. Start from {0}. */
typedef struct {
    void *items;
    int64_t count, capacity;
} tw_array;

/* Makes room for `count` more items of `size` bytes. */
bool tw_array_grow(tw_array *array, int64_t count, size_t size);

/* Appends so many, uninitialised, and returns the first. */
static inline void *tw_array_extend(tw_array *array, int64_t count, size_t size) {
    if ((!array->items || count > array->capacity - array->count) &&
        !tw_array_grow(array, count, size))
        return NULL;
    array->count += count;
    return (char *)array->items + (size_t)(array->count - count) * size;
}

/* Gives back the spare capacity. */
void tw_array_trim(tw_array *array, size_t size);

/* At least `bytes` of page-aligned memory that the calling thread keeps until it exits, or until it
 * asks for more. */
void *tw_thread_scratch(size_t bytes);

/* These set the thread's scratch aside, and put it back, round a call that may re-enter the
 * library.
 */
typedef struct {
    void *memory;
    size_t bytes;
} tw_scratch;
tw_scratch tw_detach_scratch(void);
void tw_attach_scratch(tw_scratch detached);

#endif
