#include "base/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void tw_lock(void) {
    pthread_mutex_lock(&mutex);
}

void tw_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void guard_forks(void) {
    pthread_atfork(tw_lock, tw_unlock, tw_unlock);
}
