/* Descriptions are built once, as JSON values, and written in either notation from there. */
#ifndef TW_BASE_DOCUMENT_H
#define TW_BASE_DOCUMENT_H

#include <jansson.h>
#include <stdio.h>

#include "base/status.h"

/* Writes an object into a new string, and releases it. NULL stands for one that could not be built
 * for want of memory, as jansson has it. */
tw_status tw_write_document(json_t *document, tw_notation notation, char **out);

/* A new string of what `put` writes. */
tw_status tw_write_string(void (*put)(FILE *text, const void *subject), const void *subject,
                          char **out);

/* Appends and gives up `item`. If that fails the list is released, and becomes NULL. */
void tw_append(json_t **list, json_t *item);

#endif
