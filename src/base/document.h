/* Descriptions are built once, as JSON values, and written in either notation from there. */
#ifndef TW_BASE_DOCUMENT_H
#define TW_BASE_DOCUMENT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/status.h"

/* Writes an object into a new string, and releases it. NULL stands for one that could not be built
 * for want of memory, as jansson has it. */
tw_status tw_write_document(json_t *document, tw_notation notation, char **out);

/* A new string of what `put` writes. That gives false for want of memory. */
tw_status tw_write_string(bool (*put)(FILE *text, const void *subject), const void *subject,
                          char **out);

/* The JSON in a file of at most `most_bytes`. A failure's message names the file. */
tw_status tw_read_document(const char *path, size_t most_bytes, json_t **document);

/* Sets a member, and takes ownership of `value`. If that fails the object is released, and becomes
 * NULL. */
void tw_put(json_t **object, const char *key, json_t *value);

/* Likewise for all of `more`'s members. */
void tw_merge(json_t **object, json_t *more);

/* A modelled count, which may be absurd, as a JSON integer. */
static inline json_int_t tw_whole(double count) {
    return llround(fmin(count, 0x1p60));
}

/* Appends `item`, and takes ownership of it. If that fails the list is released, and becomes NULL.
 */
void tw_append(json_t **list, json_t *item);

#endif
