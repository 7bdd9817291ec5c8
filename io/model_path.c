#include "io/model_path.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static dsv4_status find_toy_model(dsv4_path *folder, dsv4_error *err)
{
    dsv4_path program = {0};
    if (readlink("/proc/self/exe", program.text, sizeof program.text - 1) < 0)
        return DSV4_FAIL(err, "cannot find the program's own folder: %s", strerror(errno));
    DSV4_TRY(dsv4_path_join(dirname(program.text), "toy-model", folder, err));
    if (access(folder->text, R_OK) != 0)
        return DSV4_REFUSE(err, "the built-in toy model is not at %s; name a model with -m",
                           folder->text);
    return DSV4_OK;
}

dsv4_status dsv4_find_model(const char *given, dsv4_path *folder, dsv4_error *err)
{
    if (!given)
        return find_toy_model(folder, err);
    struct stat info;
    if (stat(given, &info) != 0)
        return DSV4_REFUSE(err, "cannot open the model %s: %s", given, strerror(errno));

    dsv4_path path;
    snprintf(path.text, sizeof path.text, "%s", given);
    snprintf(folder->text, sizeof folder->text, "%s",
             S_ISDIR(info.st_mode) ? given : dirname(path.text));
    return DSV4_OK;
}
