#include "rank/modes/batch/paths.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/store/durable.h"

/* The same for every spelling of a file, which need not exist. */
static dsv4_path resolved(const char *path, const char *suffix)
{
    dsv4_path given, out, folder;
    snprintf(given.text, sizeof given.text, "%s%s", path, suffix);
    if (realpath(given.text, out.text))
        return out;
    dsv4_path for_folder = given, for_name = given;
    dsv4_error unheard;
    if (realpath(dirname(for_folder.text), folder.text) &&
        dsv4_path_join(folder.text, basename(for_name.text), &out, &unheard) == DSV4_OK)
        return out;
    return given;
}

dsv4_status dsv4_check_batch_paths(const char *input, const char *output, const char *h5,
                                   dsv4_error *err)
{
    const struct {
        const char *flag, *path, *suffix;
    } files[] = {
        {"-i", input, ""},
        {"-o", output, ""},
        {"-o", output, ".resume"},
        {"-o", output, ".resume" DSV4_DRAFT_SUFFIX},
        {"--h5", h5, ""},
        {"--h5", h5, ".journal"},
        {"--h5", h5, DSV4_DRAFT_SUFFIX},
    };
    for (size_t i = 1; i < DSV4_COUNT(files) && files[i].path; i++) {
        const dsv4_path later = resolved(files[i].path, files[i].suffix);
        for (size_t j = 0; j < i; j++)
            if (strcmp(later.text, resolved(files[j].path, files[j].suffix).text) == 0)
                return DSV4_REFUSE(err, "%s and %s would both use %s; name another file",
                                   files[j].flag, files[i].flag, later.text);
    }
    if (!h5)
        return DSV4_OK;
    dsv4_path folder = resolved(h5, "");
    if (access(dirname(folder.text), W_OK) != 0)
        return DSV4_REFUSE(err, "cannot write %s: %s", h5, strerror(errno));
    return DSV4_OK;
}
