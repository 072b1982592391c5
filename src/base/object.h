/* Shared immutable objects: a reference count and a destructor, as a struct's first member. */
#ifndef TW_BASE_OBJECT_H
#define TW_BASE_OBJECT_H

#include <stdatomic.h>
#include <stddef.h>

typedef struct {
    atomic_long references;
    void (*clear)(void *self); /* releases what the object holds, but not the object */
} tw_object;

/* A zeroed object of `bytes` bytes with one reference, or NULL with the error message set. */
void *tw_object_create(size_t bytes, void (*clear)(void *self));

void *tw_retain(const void *object);
void tw_release(const void *object); /* accepts NULL */

/* Fills a lazily built member: stores `fresh` unless another thread came first, in which case it is
 * released. Returns what the slot then holds. */
void *tw_publish(void *_Atomic *slot, void *fresh);

#endif
