/* The one lock, round the little that threads share and change. It is held for a few comparisons,
 * and it is taken round a fork, so that no child inherits it from a thread that does not exist
 * there. It does not nest. */
#ifndef TW_BASE_LOCK_H
#define TW_BASE_LOCK_H

void tw_lock(void);
void tw_unlock(void);

#endif
