/* The program tilewise. */
#include <stdlib.h>

#include "cli.h"

static const command *const commands[] = {
    &mul_command,      &sddmm_command, &plan_command,  &partition_command, &reduce_command,
    &cholesky_command, &info_command,  &bench_command, &calibrate_command, NULL};

const program this_program = {"tilewise", "Plans linear algebra for this machine, and runs it.",
                              commands};

/* A failure leaves through _Exit: what is still allocated is no leak, and half a report is no use.
 */
void leave(int status, const char *complaint) {
    if (!complaint)
        exit(status);
    fprintf(stderr, "%s: %s\n", this_program.name, complaint);
    _Exit(status);
}

bool writes_outputs(void) {
    return true;
}

int main(int count, char **words) {
    run_program(count - 1, words + 1);
}
