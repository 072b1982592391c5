/* As text, an object is a line for each member, and a line for each item of a list of objects. */
#include "base/document.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum { KEY_COLUMNS = 21, JSON_DIGITS = 15 };

static void put_inline(FILE *text, json_t *value) {
    const char *key, *separator = "";
    size_t i;
    json_t *item;
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        json_object_foreach (value, key, item) {
            fprintf(text, json_is_object(item) ? "%s%s (" : "%s%s ", separator, key);
            put_inline(text, item);
            fputs(json_is_object(item) ? ")" : "", text);
            separator = ", ";
        }
        break;
    case JSON_ARRAY:
        fputc('[', text);
        json_array_foreach (value, i, item) {
            fputs(i ? ", " : "", text);
            put_inline(text, item);
        }
        fputc(']', text);
        break;
    case JSON_STRING: fputs(json_string_value(value), text); break;
    case JSON_INTEGER: fprintf(text, "%lld", (long long)json_integer_value(value)); break;
    case JSON_REAL: fprintf(text, "%.4g", json_real_value(value)); break;
    default: fputs(json_is_true(value) ? "yes" : "no", text);
    }
}

static void put_line(FILE *text, const char *key, json_t *value) {
    fprintf(text, "%-*s ", KEY_COLUMNS, key);
    put_inline(text, value);
    fputc('\n', text);
}

static bool put_text(FILE *text, const void *subject) {
    json_t *document = (json_t *)subject;
    const char *key;
    size_t i;
    json_t *value, *item;
    json_object_foreach (document, key, value) {
        if (json_is_object(json_array_get(value, 0))) {
            json_array_foreach (value, i, item)
                put_line(text, i ? "" : key, item);
        } else {
            put_line(text, key, value);
        }
    }
    return true;
}

static ssize_t append(void *bytes, const char *more, size_t count) {
    char *end = tw_array_extend(bytes, (int64_t)count, 1);
    if (end)
        memcpy(end, more, count);
    return end ? (ssize_t)count : 0;
}

/* Not open_memstream, which silently truncates when it cannot grow. */
tw_status tw_write_string(bool (*put)(FILE *text, const void *subject), const void *subject,
                          char **out) {
    TW_REQUIRE(out);
    tw_array bytes = {0};
    FILE *text =
        subject ? fopencookie(&bytes, "w", (cookie_io_functions_t){.write = append}) : NULL;
    const bool whole = text && put(text, subject) && fputc('\0', text) != EOF && !ferror(text);
    if (!text || fclose(text) != 0 || !whole) {
        free(bytes.items);
        return TW_FAIL(TW_ERROR_MEMORY, "out of memory for a description");
    }
    *out = bytes.items;
    return TW_OK;
}

static bool put_json(FILE *text, const void *document) {
    return json_dumpf(document, text, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS)) == 0 &&
           fputc('\n', text) != EOF;
}

tw_status tw_write_document(json_t *document, tw_notation notation, char **out) {
    const tw_status status =
        notation == TW_JSON || notation == TW_TEXT
            ? tw_write_string(notation == TW_JSON ? put_json : put_text, document, out)
            : TW_FAIL(TW_ERROR_VALUE, "notation: %d is not one for this description",
                      (int)notation);
    json_decref(document);
    return status;
}

static tw_status parse(const char *text, size_t length, size_t most_bytes, json_t **document) {
    if (length > most_bytes)
        return TW_FAIL(TW_ERROR_LIMIT, "such a file has at most %zu bytes", most_bytes);
    const size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    errno = 0;
    *document = json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES, &error);
    if (!*document && errno == ENOMEM)
        return TW_FAIL(TW_ERROR_MEMORY, "out of memory for reading it");
    if (!*document)
        return TW_FAIL(TW_ERROR_FORMAT, "line %d: not valid JSON in UTF-8: %s", error.line,
                       error.text);
    return TW_OK;
}

tw_status tw_read_document(const char *path, size_t most_bytes, json_t **document) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return tw_system_failure("read", path);
    char *text = tw_allocate((int64_t)most_bytes + 1, 1);
    const size_t length = text ? fread(text, 1, most_bytes + 1, file) : 0;
    const int cause = errno;
    tw_status status = !text          ? TW_ERROR_MEMORY
                       : ferror(file) ? TW_FAIL(TW_ERROR_IO, "%s", strerror(cause))
                                      : parse(text, length, most_bytes, document);
    free(text);
    fclose(file);
    errno = cause;
    return status == TW_OK ? TW_OK : TW_FAIL(status, "%s: %s", path, tw_last_error());
}

void tw_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void tw_merge(json_t **object, json_t *more) {
    if (json_object_update_new(*object, more) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void tw_append(json_t **list, json_t *item) {
    if (json_array_append_new(*list, item) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}
