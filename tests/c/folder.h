/* A group of tests that works in a temporary folder. */
#ifndef TW_TESTS_FOLDER_H
#define TW_TESTS_FOLDER_H

#include <stddef.h>

int enter_folder(void **state);
int remove_folder(void **state);

void write_bytes(const char *path, const void *bytes, size_t count);
void write_text(const char *path, const char *text);

#endif
