/* The library's one mutex, for the little mutable state that threads share. It is held briefly, and
 * it is taken across a fork, so that no child inherits it locked by a thread that does not exist
 * there. It is not recursive. */
#ifndef TW_BASE_LOCK_H
#define TW_BASE_LOCK_H

void tw_lock(void);
void tw_unlock(void);

#endif
