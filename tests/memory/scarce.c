/* These take the place of the C library's allocators, so jansson's and zlib's allocations fail too.
 * OpenMP's are spared, as its runtime answers a failure by ending the process, and jansson's
 * parser, which can overrun a buffer that it could not grow, fails as a whole. */
#include "scarce.h"

#include <dlfcn.h>
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

static _Thread_local bool armed, interrupted;
static long polls, next_poll;
static long countdown; /* the allocation or poll that takes this to 0 fails */
static unsigned long digest;

/* A sanitizer allocates before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#define ALLOCATOR UNCHECKED __attribute__((visibility("default")))

UNCHECKED static bool fails(const void *caller) {
    Dl_info from;
    if (!armed || --countdown != 0 || (dladdr(caller, &from) && strstr(from.dli_fname, "omp.so")))
        return false;
    errno = ENOMEM;
    return true;
}

#define PASS_ON(name, failure, ...)                                                                \
    static __typeof__(name) *real;                                                                 \
    if (!real)                                                                                     \
        real = dlsym(RTLD_NEXT, #name);                                                            \
    return fails(__builtin_return_address(0)) ? (failure) : real(__VA_ARGS__)

ALLOCATOR void *malloc(size_t size) {
    PASS_ON(malloc, NULL, size);
}

ALLOCATOR void *calloc(size_t count, size_t size) {
    PASS_ON(calloc, NULL, count, size);
}

ALLOCATOR void *realloc(void *memory, size_t size) {
    PASS_ON(realloc, NULL, memory, size);
}

ALLOCATOR int posix_memalign(void **memory, size_t alignment, size_t size) {
    PASS_ON(posix_memalign, ENOMEM, memory, alignment, size);
}

ALLOCATOR json_t *json_loadb(const char *text, size_t length, size_t flags, json_error_t *error) {
    __typeof__(json_loadb) *real = dlsym(RTLD_NEXT, "json_loadb");
    if (fails(NULL))
        return NULL;
    const bool was_armed = armed;
    armed = false;
    json_t *document = real(text, length, flags, error);
    armed = was_armed;
    return document;
}

/* LeakSanitizer overlooks what the loader keeps for hwloc's plugins only if it is the caller. */
ALLOCATOR const char *__lsan_default_suppressions(void) { // NOLINT(bugprone-reserved-identifier)
    return "leak:dl_open_worker";
}

/* Of a call's polls, only numbers 1, 4, 16 and so on may fail. */
static int interrupts(__attribute__((unused)) void *context) {
    if (!armed || ++polls < next_poll)
        return false;
    next_poll *= 4;
    return interrupted = --countdown == 0 || interrupted;
}

void let_allocations_fail(void) {
    armed = true;
    interrupted = false;
    polls = 0;
    next_poll = 1;
    tw_set_interrupt_hook(interrupts, NULL, 0);
}

bool ran_short(tw_status status, const char *call) {
    armed = false;
    const tw_status expected = interrupted ? TW_ERROR_INTERRUPTED : TW_ERROR_MEMORY;
    if ((status != TW_OK || interrupted) &&
        (status != expected || !strstr(tw_last_error(), interrupted ? "interrupted" : "memory"))) {
        print_error("%s gave status %d: %s\n", call, status, tw_last_error());
        abort(); /* cmocka cannot leave this thread */
    }
    return status != TW_OK;
}

void outcome(const void *bytes, size_t count) {
    digest = crc32_z(digest, bytes, count);
}

static void *tell(void *story) {
    ((void (*)(void))story)();
    return NULL;
}

/* A new thread has no scratch yet. */
static unsigned long digest_of(void (*story)(void), long failure) {
    pthread_t thread;
    countdown = failure;
    digest = 0;
    assert_int_equal(pthread_create(&thread, NULL, tell, (void *)story), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    return digest;
}

static int lowest_free_descriptor(void) {
    const int descriptor = dup(STDOUT_FILENO);
    close(descriptor);
    return descriptor;
}

void tell_with_each_failure(void (*story)(void), int stride) {
    const unsigned long expected = digest_of(story, 0);
    const int descriptor = lowest_free_descriptor();
    long failure = 0;
    do {
        if (digest_of(story, failure += stride) != expected)
            fail_msg("the outcome changed when allocation or poll %ld failed", failure);
    } while (countdown <= 0);
    assert_int_equal(lowest_free_descriptor(), descriptor);
    assert_true(failure > stride);
}
