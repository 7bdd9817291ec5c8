/* What generate writes to stdout: the reply's own text as it comes, or JSON at its end. */
#ifndef DSV4_RANK_MODES_GENERATE_PRINTER_H
#define DSV4_RANK_MODES_GENERATE_PRINTER_H

#include "rank/api/request.h"

/* Set `choice`, `streams` and the transcript of the choice, and zero the rest. */
typedef struct {
    const dsv4_choice *choice;
    bool streams;
    dsv4_transcript transcript;
    size_t reasoning, answer; /* bytes that have been printed */
} dsv4_printer;

dsv4_status dsv4_printer_add(dsv4_printer *printer, const dsv4_output *token, dsv4_error *err);
dsv4_status dsv4_printer_finish(dsv4_printer *printer, dsv4_error *err);

/* Of a finished choice. It takes over `job`, an object of keys to add. */
dsv4_status dsv4_printer_json(const dsv4_printer *printer, const char *arithmetic, json_t *job,
                              dsv4_error *err);

#endif
