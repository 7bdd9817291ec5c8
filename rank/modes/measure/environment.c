#include "rank/modes/measure/environment.h"

#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "io/json_build.h"

static const char *const PREFIXES[] = {
    "DSV4_", "OMPI_",           "PRTE_",      "MPICH_",       "I_MPI_", "UCX_",
    "FI_",   "NCCL_",           "CUDA_",      "SLURM_",       "HDF5_",  "OMP_",
    "PSM2_", "LD_LIBRARY_PATH", "LD_PRELOAD", "LOADEDMODULES"};
/* Open MPI keeps a job's key in orte_precondition_transports, and PSM2 in its UUID. Its daemons'
 * addresses are in variables that end in _uri. */
static const char *const SECRETS[] = {"KEY",  "TOKEN",        "SECRET", "PASS", "JWT",
                                      "AUTH", "precondition", "UUID",   "_uri"};
static const char NAME_CHARACTERS[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

enum { NAME_BYTES = 128 };

/* False if the entry has no ordinary name. */
static bool take_name(const char *entry, char name[NAME_BYTES])
{
    const size_t length = strspn(entry, NAME_CHARACTERS);
    if (length >= NAME_BYTES || entry[length] != '=')
        return false;
    memcpy(name, entry, length);
    name[length] = '\0';
    return true;
}

/* Some values set further variables, as SLURM_EXPORT_ENV=ALL,HF_TOKEN=... does. */
static bool is_wanted(const char *name, const char *entry)
{
    const bool sets_others = strchr(entry + strlen(name) + 1, '=');
    for (size_t i = 0; i < DSV4_COUNT(SECRETS); i++)
        if (strcasestr(sets_others ? entry : name, SECRETS[i]))
            return false;
    for (size_t i = 0; i < DSV4_COUNT(PREFIXES); i++)
        if (strncmp(name, PREFIXES[i], strlen(PREFIXES[i])) == 0)
            return true;
    return false;
}

void dsv4_list_environment(dsv4_buffer *out)
{
    char name[NAME_BYTES];
    for (char **entry = environ; *entry; entry++)
        if (take_name(*entry, name) && is_wanted(name, *entry))
            dsv4_buffer_append(out, *entry, strlen(*entry) + 1);
}

json_t *dsv4_environment_json(const dsv4_buffer *list)
{
    json_t *object = json_object();
    char name[NAME_BYTES];
    for (size_t at = 0; at < list->size; at += strlen(list->data + at) + 1)
        if (take_name(list->data + at, name))
            object =
                dsv4_with_key(object, name, dsv4_json_of_name(list->data + at + strlen(name) + 1));
    return object;
}
