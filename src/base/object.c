#include "base/object.h"

#include "base/memory.h"

void *tw_object_create(size_t bytes, void (*clear)(void *self)) {
    tw_object *object = tw_allocate_zeros(1, bytes);
    if (object) {
        atomic_init(&object->references, 1);
        object->clear = clear;
    }
    return object;
}

void *tw_retain(const void *object) {
    tw_object *counted = (tw_object *)object;
    atomic_fetch_add_explicit(&counted->references, 1, memory_order_relaxed);
    return counted;
}

void tw_release(const void *object) {
    tw_object *counted = (tw_object *)object;
    if (counted && atomic_fetch_sub_explicit(&counted->references, 1, memory_order_acq_rel) == 1) {
        counted->clear(counted);
        free(counted);
    }
}

void *tw_publish(void *_Atomic *slot, void *fresh) {
    void *earlier = NULL;
    if (atomic_compare_exchange_strong(slot, &earlier, fresh))
        return fresh;
    tw_release(fresh);
    return earlier;
}
