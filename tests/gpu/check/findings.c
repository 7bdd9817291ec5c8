/* Records what the stage under way has found. */
#include <stdarg.h>

#include "io/store/durable.h"
#include "tests/gpu/check/check.h"

bool expect(checker *c, bool passed, const char *name, const char *format, ...)
{
    char seen[512];
    va_list args;
    va_start(args, format);
    vsnprintf(seen, sizeof seen, format, args);
    va_end(args);
    stage_result *stage = &c->stage;
    stage->checks =
        dsv4_with_item(stage->checks, json_pack("{s:s, s:b, s:o}", "name", name, "passed", passed,
                                                "seen", dsv4_json_of_name(seen)));
    if (c->pool.log)
        fprintf(c->pool.log, "%s %s: %s\n\n", passed ? "passed" : "FAILED", name, seen);
    if (passed)
        return true;
    printf("FAILED %s: %s\n", name, seen);
    summarise(c, "%s: %s", name, seen);
    stage->failures++;
    return false;
}

void summarise(checker *c, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (c->stage.failures == 0)
        vsnprintf(c->stage.summary, sizeof c->stage.summary, format, args);
    va_end(args);
}

/* Only to show: the line most likely to say why a job failed. The log has them all. */
static const char *telling_line(const job *j)
{
    static const char *const SIGNS[] = {"FAILED ", "error: ", "========= ", "Error"};
    static const char BANNER[] = "========= COMPUTE-SANITIZER";
    const char *banner = strstr(j->out.data, BANNER);
    const char *out = banner ? banner + strlen(BANNER) : j->out.data;
    for (size_t i = 0; i < DSV4_COUNT(SIGNS); i++) {
        const char *found = strstr(j->err.data, SIGNS[i]);
        found = found ? found : strstr(out, SIGNS[i]);
        if (found)
            return found;
    }
    return j->err.size > 0 ? j->err.data + strspn(j->err.data, "-\n") : j->out.data;
}

bool succeeds(checker *c, job *j, const char *name)
{
    job_wait(&c->pool, j);
    const char *line = telling_line(j);
    if (j->cut_short)
        return expect(c, false, name, jobs_were_interrupted() ? "interrupted" : "out of time");
    if (j->status != 0)
        return expect(c, false, name, "status %d, %.*s", j->status, (int)strcspn(line, "\n"), line);
    if (strstr(j->out.data, "-plain"))
        return expect(c, false, name, "the arithmetic is -plain: a tensor-core kernel failed");
    return true;
}

void expect_success(checker *c, job *j, const char *name)
{
    if (succeeds(c, j, name))
        expect(c, true, name, "status 0");
}

json_t *result_of(checker *c, job *j, const char *name)
{
    if (!succeeds(c, j, name))
        return NULL;
    json_error_t fault;
    json_t *result = json_loads(j->out.data, JSON_DECODE_INT_AS_REAL, &fault);
    if (!result)
        expect(c, false, name, "its output is not JSON: %s", fault.text);
    return result;
}

void expect_same(checker *c, job *j, job *wanted, const char *name)
{
    job_wait(&c->pool, wanted);
    if (!succeeds(c, j, name))
        return;
    const bool has_wanted = wanted->status == 0 && wanted->out.size > 0;
    const bool same = has_wanted && strcmp(j->out.data, wanted->out.data) == 0;
    expect(c, same, name,
           same         ? "the same"
           : has_wanted ? "it differs"
                        : "nothing to compare with");
}

void write_input(checker *c, const char *path, dsv4_buffer *text)
{
    dsv4_error err;
    if ((text->failed ? DSV4_NO_MEMORY(&err)
                      : dsv4_replace_file(path, text->data, text->size, &err)) != DSV4_OK)
        expect(c, false, path, "%s", err.message);
    dsv4_buffer_free(text);
}
