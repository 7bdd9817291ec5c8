#include "launcher/sweep/results.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/sha256.h"
#include "io/store/tree_file.h"
#include "launcher/report/values.h"

/* A digest, because -x may set a secret. A Slurm job's own nodes may be others each time. */
static dsv4_status identify_launch(const dsv4_launch *launch, size_t ranks, char id[65],
                                   dsv4_error *err)
{
    const dsv4_run_flags *flags = launch->starter.flags;
    dsv4_hosts hosts = launch->hosts;
    dsv4_hosts_deal(&hosts, ranks);
    dsv4_buffer text = {0};
    dsv4_buffer_print(&text, "%zu %d\n%s\n%s\n", hosts.count, flags->binding,
                      flags->hosts ? flags->hosts : "", flags->hostfile ? flags->hostfile : "");
    for (size_t i = 0; i < flags->variables.count; i++)
        dsv4_buffer_print(&text, "%s\n", flags->variables.at[i]);
    for (size_t i = 0; i < flags->mca.count; i++)
        dsv4_buffer_print(&text, "%s\n", flags->mca.at[i]);
    for (size_t i = 0; i < flags->starter_flags.count; i++)
        dsv4_buffer_print(&text, "%s\n", flags->starter_flags.at[i]);
    dsv4_digest digest;
    const dsv4_status status =
        text.failed ? DSV4_NO_MEMORY(err) : dsv4_sha256_of(text.data, text.size, &digest, err);
    dsv4_buffer_free(&text);
    if (status == DSV4_OK)
        dsv4_digest_hex(&digest, id);
    return status;
}

/* Whether `stored`, a results file's command, is these words and then --h5 with some path. */
static bool is_same_command(const char *stored, const dsv4_words *words)
{
    for (size_t i = 0; i < words->count; i++) {
        const size_t length = strlen(words->at[i]);
        if (strncmp(stored, words->at[i], length) != 0 || stored[length] != ' ')
            return false;
        stored += length + 1;
    }
    return dsv4_starts_with(stored, "--h5 ");
}

static size_t count_tests(const json_t *results)
{
    return json_array_size(json_object_get(results, "tests"));
}

dsv4_status dsv4_sweep_result_find(const dsv4_sweep_flags *flags, const dsv4_launch *launch,
                                   size_t ranks, dsv4_sweep_result *out, dsv4_error *err)
{
    *out = (dsv4_sweep_result){0};
    char name[48];
    snprintf(name, sizeof name, "ranks-%zu.h5", ranks);
    DSV4_TRY(dsv4_path_join(flags->folder.text, name, &out->path, err));
    out->exists = access(out->path.text, F_OK) == 0;
    snprintf(name, sizeof name, "ranks-%zu.h5%s", ranks, out->exists ? ".new" : "");
    DSV4_TRY(dsv4_path_join(flags->folder.text, name, &out->target, err));
    DSV4_TRY(identify_launch(launch, ranks, out->launch_id, err));
    if (!out->exists)
        return DSV4_OK;

    json_t *results;
    DSV4_TRY(dsv4_tree_file_read(out->path.text, DSV4_BENCH_FORMAT, &results, err));
    out->tests = count_tests(results);
    out->complete =
        (json_int_t)out->tests == json_integer_value(json_object_get(results, "planned_tests"));
    snprintf(out->started, sizeof out->started, "%s",
             dsv4_text_or(results, "started", "some time"));
    /* A sweep that was killed has left its last file without an id. */
    const bool alike =
        is_same_command(dsv4_text_or(results, "command", ""), &flags->run.rank_args) &&
        strcmp(dsv4_text_or(results, "launch_id", out->launch_id), out->launch_id) == 0;
    json_decref(results);
    return alike ? DSV4_OK
                 : DSV4_REFUSE(err,
                               "%s has the results of other flags or another number of nodes; "
                               "remove it, or give another --dir",
                               out->path.text);
}

dsv4_status dsv4_sweep_result_keep(const dsv4_sweep_result *result, dsv4_error *err)
{
    if (access(result->target.text, F_OK) != 0)
        return DSV4_OK;
    json_t *results;
    DSV4_TRY(dsv4_tree_file_read(result->target.text, DSV4_BENCH_FORMAT, &results, err));
    dsv4_status status = DSV4_OK;
    if (json_object_set_new(results, "launch_id", json_string(result->launch_id)) != 0)
        status = DSV4_NO_MEMORY(err);
    else if (count_tests(results) >= result->tests)
        status = dsv4_tree_file_write(result->path.text, DSV4_BENCH_FORMAT, results, err);
    json_decref(results);
    if (status == DSV4_OK && result->exists)
        unlink(result->target.text);
    return status;
}
