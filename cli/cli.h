/* What the program's commands share. A command is a table of its options and a function. The
 * program ends at the first failure, so nothing here returns one. */
#ifndef TW_CLI_H
#define TW_CLI_H

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

#include "tilewise.h"

enum { EXIT_USAGE = 2, MOST_OPTIONS = 32 };

/* What an option's value names. Tables leave out NO_FILE. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
typedef enum { NO_FILE, READ, WRITTEN } file_use;

typedef struct {
    const char *name;
    char letter;       /* 0: none */
    const char *value; /* what the help calls it; NULL for a flag */
    const char *help;
    file_use file;
} command_option;

typedef struct command command;

typedef struct {
    const command *command;
    char **files;
    int file_count;
    const char *values[MOST_OPTIONS]; /* by place in the table; NULL if not given */
} arguments;

struct command {
    const char *name, *synopsis, *summary, *details;
    int fewest_files, most_files;
    void (*run)(const arguments *args);
    command_option options[MOST_OPTIONS]; /* ends with a NULL name */
};

extern const command mul_command, sddmm_command, plan_command, partition_command, reduce_command,
    cholesky_command, calibrate_command, info_command, bench_command;

typedef struct {
    const char *name, *summary;
    const command *const *commands; /* ends with NULL */
} program;

/* Each program's main.c defines these. A complaint is NULL on success. */
extern const program this_program;
_Noreturn void leave(int status, const char *complaint);
bool writes_outputs(void); /* under MPI, one rank does */

/* Runs the command that the first word names. */
_Noreturn void run_program(int count, char **words);

/* Parses a command's words, the first of which is its name, and serves --help and --threads. */
arguments parse_arguments(const command *which, int count, char **words);

/* An option's value, or `otherwise` if it was not given. */
int64_t integer_option(const arguments *args, int option, int64_t least, int64_t most,
                       int64_t otherwise);
double real_option(const arguments *args, int option, double otherwise);
tw_dtype dtype_option(const arguments *args, int option); /* 0 if it was not given */

tw_strips strips_option(const arguments *args, int option); /* likewise */

/* Before any work: every output can be written, and is neither an input nor another output. */
void check_outputs(const arguments *args);

/* The name of a tensor's file to write, which must be given. */
bool is_stream(const char *path); /* false for NULL */
const char *output_option(const arguments *args, int option);

_Noreturn void succeed(void);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail_usage(const command *which, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void check(tw_status status);

/* Prints a description, and releases it. */
void print_text(char *text);

/* NULL is the host. */
tw_target *open_target(const char *name);

/* Loads a file of findings, if one is named. One that cannot be used is reported, and gives false.
 */
bool load_findings(const char *path, bool may_be_absent);

/* Prints a plan, and draws it, as far as is asked. */
void explain(const tw_plan *plan, bool as_text, bool as_json, const char *svg_path);

/* The same for any description. */
typedef tw_status describer(const void *plan, tw_notation notation, char **out);
void explain_with(describer *describe, const void *plan, bool as_text, bool as_json,
                  const char *svg_path);

double seconds_now(void); /* on a monotonic clock */

/* On a terminal, a command shows how long it has run, and a reader how far it has got. `check`
 * clears the line, so that output starts on a clean one. */
void begin_progress(const command *which);
void show_reading(void *path, double share);
void clear_progress(void);

tw_sparse *read_sparse(const char *path);
tw_tensor read_tensor(const char *path);

/* The same for a share of the file, or all of it if that is NULL. */
tw_sparse *read_sparse_share(const char *path, tw_file_share *share);
tw_tensor read_tensor_share(const char *path, tw_file_share *share);

/* The type that products with such a file's elements are computed in. */
tw_dtype computed_in(tw_dtype dtype);

/* Replaces a tensor that tw_tensor_free can release by one of `dtype`. */
void convert(tw_tensor *tensor, tw_dtype dtype);

#endif
