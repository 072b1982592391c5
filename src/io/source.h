/* A file being read, gzipped or not, as bytes or as words on lines. A failure of the system or of
 * zlib looks like the file's end to a parser, and takes the place of whatever it then reports. */
#ifndef TW_IO_SOURCE_H
#define TW_IO_SOURCE_H

#include <locale.h>
#include <stdbool.h>
#include <zlib.h>

#include "base/status.h"

typedef struct {
    const char *path;
    gzFile file;
    int64_t file_bytes;
    tw_read_options options;
    locale_t c_locale;
    char *buffer, *next, *end;
    bool drained;
    tw_status failure;
    int64_t line;     /* from 1; 0 in a binary file */
    bool comma_apart; /* whether commas separate words, as blanks do */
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

/* These return how many there were. A long skip in a plain file reads nothing. */
int64_t tw_take_bytes(tw_source *source, void *to, int64_t count);
int64_t tw_skip_bytes(tw_source *source, int64_t count);

/* Moves to the next word, on this line or a later one, and returns its first byte, or EOF. With
 * `comments`, it passes over what lies between % and a line's end. */
int tw_seek_word(tw_source *source, bool comments);

/* Valid until the source moves on. */
typedef struct {
    const char *text;
    int length; /* 0 at the end of the line */
} tw_word;
tw_word tw_take_word(tw_source *source);

/* Fit for a message: short, and printable. */
typedef struct {
    char text[48];
} tw_quotation;
tw_quotation tw_quote(tw_word word);

/* These take the line's next word, which messages call `what`. */
tw_status tw_take_integer(tw_source *source, const char *what, int64_t least, int64_t most,
                          int64_t *value);
tw_status tw_take_real(tw_source *source, const char *what, double *value);

/* Refuses anything but a comment on the rest of the line, which has `what` so far. */
tw_status tw_end_line(tw_source *source, const char *what);

#endif
