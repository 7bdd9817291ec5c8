/* The process's stdout, where results go. */
#ifndef DSV4_BASE_OUTPUT_H
#define DSV4_BASE_OUTPUT_H

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

typedef enum {
    DSV4_TO_FILE,            /* or to a pipe; it gets every byte */
    DSV4_TO_TERMINAL,        /* or possibly so; it gets no controls */
    DSV4_TO_TERMINAL_OF_LOG, /* likewise, and stderr goes there too */
} dsv4_destination;

/* Of a process's stdout, without regard to what may read a pipe or pty and pass it on. */
dsv4_destination dsv4_destination_of(int process);

/* First in main. From then on a closed stdout, a pipe with no reader and a limit on file sizes all
 * show as failed writes. On a terminal, `stdout` becomes a stream that removes controls, whoever
 * prints to it. */
void dsv4_output_open(dsv4_destination destination);

/* For the program's own controls. It flushes `stdout`, and the caller flushes the result. */
FILE *dsv4_unfiltered_output(void);

size_t dsv4_removed_controls(void);

/* From now on a log line waits until the last results are this old. */
void dsv4_output_delay_log(double seconds);

/* For dsv4_log: waits for that, and gives a newline if a line of results must be ended first. */
const char *dsv4_output_before_log(void);

/* Flushes `stdout`, and reports any write that has failed. */
dsv4_status dsv4_output_finish(dsv4_error *err);

/* Sets the message for a write that has failed with the errno `cause`. */
dsv4_status dsv4_output_failure(int cause, dsv4_error *err);

#endif
