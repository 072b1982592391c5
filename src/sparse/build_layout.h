/* From a pattern and a configuration to the packed A. */
#ifndef TW_SPARSE_BUILD_LAYOUT_H
#define TW_SPARSE_BUILD_LAYOUT_H

#include "sparse/layout.h"

/* `layout` starts from zeros. Clear it whether or not this fails. With `close_gaps`, a part packs a
 * few rows of B that it does not need, so that the others are one run. It fails with
 * TW_ERROR_LIMIT where a band is too wide for the kernel's indices. */
tw_status tw_build_layout(const tw_analysis *analysis, const tw_config *config, bool close_gaps,
                          int threads, tw_layout *layout);

#endif
