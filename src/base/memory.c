#include "base/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static void *checked(void *memory, int64_t count, size_t size) {
    if (!memory)
        tw_set_error("out of memory for %" PRId64 " items of %zu bytes", count, size);
    return memory;
}

/* Never 0, so that NULL always means failure. */
static bool count_bytes(int64_t count, size_t size, size_t *bytes) {
    int64_t product;
    if (count < 0 || !tw_multiply(count, (int64_t)size, &product))
        return false;
    *bytes = (size_t)tw_max(product, 1);
    return true;
}

static void *allocate_aligned(int64_t count, size_t size, size_t alignment) {
    void *memory = NULL;
    size_t bytes;
    if (!count_bytes(count, size, &bytes) || posix_memalign(&memory, alignment, bytes) != 0)
        memory = NULL;
    return checked(memory, count, size);
}

void *tw_allocate(int64_t count, size_t size) {
    return allocate_aligned(count, size, TW_CACHE_LINE);
}

void *tw_allocate_zeros(int64_t count, size_t size) {
    size_t bytes;
    return checked(count_bytes(count, size, &bytes) ? calloc(bytes, 1) : NULL, count, size);
}

void tw_prefer_huge_pages(void *memory, int64_t count, size_t size) {
    const size_t bytes = (size_t)count * size, offset = (uintptr_t)memory % (size_t)getpagesize();
    if (memory && bytes >= 1 << 22)
        madvise((char *)memory - offset, offset + bytes, MADV_HUGEPAGE);
}

bool tw_array_grow(tw_array *array, int64_t count, size_t size) {
    const int64_t capacity = tw_max(array->count + count, 2 * array->capacity);
    size_t bytes;
    void *items = count_bytes(capacity, size, &bytes) ? realloc(array->items, bytes) : NULL;
    if (!checked(items, capacity, size))
        return false;
    array->items = items;
    array->capacity = capacity;
    return true;
}

void tw_array_trim(tw_array *array, size_t size) {
    void *items = array->count ? realloc(array->items, (size_t)array->count * size) : NULL;
    if (items) {
        array->items = items;
        array->capacity = array->count;
    }
}

static _Thread_local tw_scratch scratch;
static pthread_key_t scratch_key; /* exists for its destructor */
static bool have_scratch_key;

__attribute__((constructor)) static void create_scratch_key(void) {
    have_scratch_key = pthread_key_create(&scratch_key, free) == 0;
}

void tw_attach_scratch(tw_scratch detached) {
    free(scratch.memory);
    scratch = detached;
    if (have_scratch_key)
        pthread_setspecific(scratch_key, scratch.memory);
}

tw_scratch tw_detach_scratch(void) {
    const tw_scratch detached = scratch;
    scratch = (tw_scratch){0};
    return detached;
}

/* Large scratch is sized to fill much of L2, which only a huge page does without conflicts. */
void *tw_thread_scratch(size_t bytes) {
    enum { HUGE_PAGE = 2 << 20, LARGE = HUGE_PAGE / 8 };
    if (scratch.memory && bytes <= scratch.bytes)
        return scratch.memory;
    free(tw_detach_scratch().memory);
    const size_t page = bytes >= LARGE ? HUGE_PAGE : TW_PAGE;
    bytes = (size_t)tw_round_up((int64_t)bytes, (int64_t)page);
    tw_attach_scratch((tw_scratch){allocate_aligned((int64_t)bytes, 1, page), bytes});
    if (scratch.memory && page == HUGE_PAGE)
        madvise(scratch.memory, bytes, MADV_HUGEPAGE);
    return scratch.memory;
}

void tw_text_free(char *text) {
    free(text);
}
