/* A model's files: its configuration and where its tensors are. Opening reads no weights. */
#ifndef DSV4_RANK_MODEL_LOAD_CHECKPOINT_H
#define DSV4_RANK_MODEL_LOAD_CHECKPOINT_H

#include "base/sha256.h"
#include "io/weights/model_path.h"
#include "io/weights/tensors.h"
#include "rank/model/load/config_formats.h"
#include "rank/model/load/gguf_names.h"
#include "rank/model/load/storage.h"
#include "rank/model/load/synthetic.h"

typedef struct {
    dsv4_model_format format;
    dsv4_path path; /* the folder, the first GGUF file, a lone config, or a synthetic name */
    dsv4_config config;
    dsv4_digest config_digest; /* of what config.json or the keys say, in whatever order */
    dsv4_tensors tensors;
    dsv4_path drafter_file;       /* found in the folder of a GGUF model; or empty */
    dsv4_tensors drafter_tensors; /* this and the next: of a drafter in a file of its own */
    dsv4_gguf_blocks drafter_names;
    bool config_only; /* then it has no tensors, and `storage` says what they would be */
    bool synthetic;   /* likewise, but they are made up when they are loaded */
    dsv4_storage storage;
    bool checks_tails; /* set by a job: measuring and loading then read the ends of the files */
} dsv4_checkpoint;

/* Not collective. `path` is what -m gave, or NULL for the built-in model.
 * The caller closes `out` whether or not this succeeds. */
dsv4_status dsv4_checkpoint_open(const char *path, dsv4_checkpoint *out, dsv4_error *err);

/* Likewise from a config.json alone. The model can be measured, but not loaded. */
dsv4_status dsv4_checkpoint_open_config(const char *path, dsv4_checkpoint *out, dsv4_error *err);

dsv4_status dsv4_checkpoint_open_synthetic(const dsv4_synthetic *choice, dsv4_checkpoint *out,
                                           dsv4_error *err);

/* As dsv4_tensors_check_unchanged, for the model's files and the drafter's. */
dsv4_status dsv4_checkpoint_check_unchanged(const dsv4_checkpoint *checkpoint, dsv4_error *err);

void dsv4_checkpoint_close(dsv4_checkpoint *checkpoint);

typedef struct {
    const dsv4_tensor *tensor; /* NULL if the checkpoint lacks it */
    char name[192];            /* then, what its format calls it */
    bool assumed;              /* it is lacking only because the config stands alone */
    const char *path;          /* of the model or drafter that should have it */
    size_t slices, slice;      /* with slices > 0, only this index of the first dimension */
} dsv4_tensor_place;

/* Finds a tensor by its name in DeepSeek's releases, under whatever name this checkpoint has for
 * it. Where V4.1 renamed a tensor, V4's name finds it. */
dsv4_tensor_place dsv4_checkpoint_find(const dsv4_checkpoint *checkpoint, const char *name);

#endif
