/* Buffered input, gzipped or not, as bytes or as words on lines. To a parser, a system or zlib
 * error looks like the end of the file; its message then replaces whatever the parser reports. */
#ifndef TW_IO_SOURCE_H
#define TW_IO_SOURCE_H

#include <locale.h>
#include <stdbool.h>
#include <zlib.h>

#include "base/status.h"
#include "io/decimal.h"

enum { TW_SOURCE_BYTES = 1 << 20 }; /* in the buffer */

typedef struct {
    const char *path;
    gzFile file;
    int64_t file_bytes;
    tw_read_options options;
    locale_t c_locale;
    char *buffer, *next, *end;
    bool drained;
    tw_status failure;
    int64_t line; /* from 1; 0 in a binary file */
    bool commas;  /* whether they separate words, as blanks do */
} tw_source;

/* Close it whether or not this fails. */
tw_status tw_open_source(const char *path, const tw_read_options *options, tw_source *source);

/* Returns the parser's `status`, unless the source itself failed. errno is kept. */
tw_status tw_close_source(tw_source *source, tw_status status);

/* Sets a message that begins with the file's name and line, unless the source itself failed. */
void tw_set_source_error(const tw_source *source, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
#define TW_REFUSE(source, ...) (tw_set_source_error(source, __VA_ARGS__), TW_ERROR_FORMAT)

/* Takes `prefix` if it comes next. */
bool tw_take_prefix(tw_source *source, const char *prefix);

/* These return how many bytes there were. A long skip in an uncompressed file is a seek. */
int64_t tw_take_bytes(tw_source *source, void *to, int64_t count);
int64_t tw_skip_bytes(tw_source *source, int64_t count);

/* Refills the buffer, and splits its complete lines into at most `most` sources of similar length,
 * for threads to parse. Returns how many, which is 0 if no line is complete. A slice counts its
 * lines from 0, needs no closing, and is valid until `source` advances. */
int tw_slice_source(tw_source *source, int most, tw_source *slices);

/* Moves to the next word, on this line or a later one, and returns its first byte, or EOF. With
 * `comments`, it skips from % to the end of the line. */
int tw_seek_any_word(tw_source *source, bool comments);
static inline int tw_seek_word(tw_source *source, bool comments) {
    const char *at = source->next;
    if (source->end - at < 2 || *at != '\n' || at[1] < '-')
        return tw_seek_any_word(source, comments);
    source->line++;
    return *++source->next;
}

/* Valid until the source advances. */
typedef struct {
    const char *text;
    int length; /* 0 at the end of the line */
} tw_word;
tw_word tw_take_word(tw_source *source);

/* A word for a message: truncated, and printable. */
typedef struct {
    char text[48];
} tw_quotation;
tw_quotation tw_quote(tw_word word);

/* The general cases of the three functions below. */
tw_status tw_take_any_integer(tw_source *source, const char *what, int64_t least, int64_t most,
                              int64_t *value);
tw_status tw_take_any_real(tw_source *source, const char *what, double *value);
tw_status tw_end_any_line(tw_source *source, const char *what);

/* The buffer ends with a NUL, which stops the fast paths and is no separator. */
static inline bool tw_is_separator(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static inline char *tw_skip_spaces(char *at) {
    while (*at == ' ' || *at == '\t')
        at++;
    return at;
}

/* These parse the line's next word, which messages call `what`. An integer may be spelt as a real,
 * such as 1e+05. */
static inline tw_status tw_take_integer(tw_source *source, const char *what, int64_t least,
                                        int64_t most, int64_t *value) {
    char *first = tw_skip_spaces(source->next), *digits = first + (*first == '-'), *end = digits;
    uint64_t size = 0;
    for (; *end >= '0' && *end <= '9'; end++)
        size = 10 * size + (uint64_t)(*end - '0');
    *value = (int64_t)(first == digits ? size : -size);
    if (end == digits || end - digits > 18 || !tw_is_separator(*end) || *value < least ||
        *value > most)
        return tw_take_any_integer(source, what, least, most, value);
    source->next = end;
    return TW_OK;
}

static inline tw_status tw_take_real(tw_source *source, const char *what, double *value) {
    char *first = tw_skip_spaces(source->next);
    const char *end = tw_parse_real(first, source->end, value);
    if (end == first || !tw_is_separator(*end))
        return tw_take_any_real(source, what, value);
    source->next = (char *)end;
    return TW_OK;
}

/* Refuses anything but a comment on the rest of the line, which has held `what` so far. */
static inline tw_status tw_end_line(tw_source *source, const char *what) {
    return *source->next == '\n' || *source->next == '\r' ? TW_OK : tw_end_any_line(source, what);
}

#endif
