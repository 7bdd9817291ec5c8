/* What the readers of config.json and of GGUF's keys share: the checks of a number, and the sizes
 * that the two formats only spell differently. The first fault is kept and later reads do no harm,
 * so a run of reads needs one check. */
#ifndef DSV4_RANK_MODEL_LOAD_CONFIG_READER_H
#define DSV4_RANK_MODEL_LOAD_CONFIG_READER_H

#include "rank/model/load/config_v41.h"

/* As a file has it. */
typedef struct {
    char key[96]; /* for messages */
    bool present;
    double value; /* NAN, which is in no range, unless it is one number */
} dsv4_config_number;

typedef struct {
    const char *json;
    const char *gguf; /* after the architecture's name */
} dsv4_config_key;

typedef struct dsv4_config_reader {
    dsv4_config_number (*find)(const struct dsv4_config_reader *reader, dsv4_config_key key);
    const void *source; /* what `find` looks in */
    dsv4_error *err;
    dsv4_status status;
    bool v41;
} dsv4_config_reader;

#define DSV4_CONFIG_REFUSE(r, ...) \
    ((r)->status = (r)->status == DSV4_OK ? DSV4_REFUSE((r)->err, __VA_ARGS__) : (r)->status)

/* These two give `least` for a number that they refuse. A `fallback` of NAN makes it required. */
size_t dsv4_config_whole(dsv4_config_reader *reader, dsv4_config_number number, size_t least,
                         size_t most);
double dsv4_config_real(dsv4_config_reader *reader, dsv4_config_number number, double least,
                        double fallback);

/* The context, and the shape but for its vocabulary, rotary size, clamp and V4.1's parts. */
void dsv4_config_read_sizes(dsv4_config_reader *reader, dsv4_config *config);

/* V4.1's. `source` gets the `layer` that makes the candidates, if any does. */
void dsv4_config_read_candidates(dsv4_config_reader *reader, dsv4_config_number layer,
                                 dsv4_layer_list *source, dsv4_shape *shape);

/* For a model with Engram layers, once its vocabulary is known. */
void dsv4_config_read_engram(dsv4_config_reader *reader, dsv4_config *config);

#endif
