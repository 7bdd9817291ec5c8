/* What a stopped batch leaves, from which it must either be refused or run to its end. The input's
 * parts are the output, the lines of the resume file, two records of the journal, and bytes that
 * follow those. The lines and the records get their checksums here. */
#include <fcntl.h>
#include <unistd.h>

#include "io/store/durable.h"
#include "io/store/journal.h"
#include "io/store/results_record.h"
#include "rank/modes/batch/manifest.h"
#include "rank/modes/batch/store.h"
#include "tests/fuzz/service.h"

enum { REQUESTS = 4, CHECKSUM_DIGITS = 16 };

static const char INPUT[] =
    "{\"prompt\": [5, 6], \"max_tokens\": 2}\n"
    "{\"custom_id\": \"a\", \"prompt\": \"a\", \"max_tokens\": 4, \"n\": 2, \"logprobs\": 1}\n"
    "{\"prompt\": \"b\", \"max_tokens\": 4, \"mirostat\": 1, \"stop\": \"e\"}\n"
    "{\"messages\": [{\"role\": \"user\", \"content\": \"c\"}], \"max_tokens\": 4, "
    "\"logprobs\": true, \"mirostat\": 2, \"thinking\": true}\n";

static const char OUTPUT[] = "out.jsonl", RESUME[] = "out.jsonl.resume",
                  JOURNAL[] = "out.h5.journal";

static char journal_job[65];

typedef struct {
    dsv4_path in, out, h5;
    dsv4_api_config *service;
    dsv4_batch_input input;
    dsv4_store store;
} job;

static dsv4_status open_job(job *j, bool with_h5, dsv4_error *why)
{
    const dsv4_shard whole = {0, 1};
    *j = (job){fuzz_path("in.jsonl"), fuzz_path(OUTPUT), fuzz_path("out.h5"), fuzz_service(0)};
    j->service->keeps_logprobs = with_h5;
    dsv4_error err;
    json_t *manifest;
    REQUIRE_OK(dsv4_batch_input_open(j->in.text, whole, j->service, &j->input, &err));
    static const dsv4_fingerprint MODEL = {"now", "in version 1"};
    REQUIRE_OK(dsv4_manifest_make(&j->input, whole, &MODEL, j->service, &manifest, &err));
    const dsv4_store_options options = {j->in.text, j->out.text, "toy", with_h5 ? j->h5.text : NULL,
                                        .fingerprint = &MODEL};
    DSV4_TRY(dsv4_store_open(options, &j->input, manifest, FUZZ_VOCABULARY, &j->store, why));
    return dsv4_store_begin(&j->store, "ref", why);
}

static void close_job(job *j)
{
    dsv4_store_close(&j->store);
    dsv4_batch_input_close(&j->input);
}

/* Reads the next request, and draws up to `most` tokens after those that were saved. */
static void run_request(job *j, size_t most, dsv4_entry *out)
{
    dsv4_error err;
    *out = (dsv4_entry){0};
    dsv4_envelope *envelope = &out->envelope;
    REQUIRE_OK(dsv4_batch_input_take(&j->input, envelope, &err));
    REQUIRE_OK(dsv4_api_read(envelope->api, j->service, envelope->body, 0, &out->request, &err));
    for (size_t i = 0; i < out->request.choice_count; i++) {
        dsv4_choice *choice = &out->request.choices[i];
        const dsv4_reply_record *saved = dsv4_resume_find(&j->store.resume, envelope->index, i);
        if (saved)
            REQUIRE_OK(dsv4_choice_resume(choice, saved, &err));
        fuzz_draw(choice, most);
    }
}

static void free_entry(dsv4_entry *entry)
{
    dsv4_request_free(&entry->request);
    dsv4_envelope_free(&entry->envelope);
}

static void run_until(job *j, size_t requests)
{
    dsv4_error err;
    while (j->store.done < requests) {
        dsv4_entry entry;
        run_request(j, SIZE_MAX, &entry);
        REQUIRE_OK(dsv4_store_put(&j->store, &entry, &err));
        REQUIRE_OK(dsv4_store_save(&j->store, NULL, &err));
        free_entry(&entry);
    }
}

/* ---- the files ---- */

static dsv4_buffer read_file(const char *name)
{
    const dsv4_path path = fuzz_path(name);
    dsv4_buffer content = {0};
    FILE *file = fopen(path.text, "rb");
    REQUIRE(file);
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        dsv4_buffer_append(&content, block, size);
    fclose(file);
    return content;
}

/* A line that starts with '!' is left without a checksum. */
static void write_resume(fuzz_bytes lines)
{
    dsv4_error err;
    dsv4_buffer file = {0};
    for (size_t at = 0, size; at < lines.size; at += size) {
        const char *line = lines.data + at, *end = memchr(line, '\n', lines.size - at);
        size = end ? (size_t)(end + 1 - line) : lines.size - at;
        dsv4_digest digest;
        char hex[65];
        REQUIRE_OK(dsv4_sha256_of(line, size, &digest, &err));
        dsv4_digest_hex(&digest, hex);
        if (line[0] != '!')
            dsv4_buffer_print(&file, "%.*s ", CHECKSUM_DIGITS, hex);
        dsv4_buffer_append(&file, line, size);
    }
    fuzz_write(RESUME, (fuzz_bytes){file.data, file.size});
    dsv4_buffer_free(&file);
}

static dsv4_status add_part(void *seed, const void *record, size_t size, dsv4_error *err)
{
    (void)err;
    dsv4_buffer_append_text(seed, FUZZ_NEXT);
    dsv4_buffer_append(seed, record, size);
    return DSV4_OK;
}

/* The records that it already has are appended to `seed`. */
static dsv4_journal *open_journal(dsv4_buffer *seed)
{
    const dsv4_path path = fuzz_path(JOURNAL);
    dsv4_error err;
    dsv4_journal *journal;
    REQUIRE_OK(dsv4_journal_open(path.text, DSV4_RECORD_VERSION, journal_job, add_part, seed,
                                 &journal, &err));
    return journal;
}

static void write_journal(fuzz_bytes parts)
{
    dsv4_error err;
    dsv4_journal *journal = open_journal(NULL);
    for (size_t i = 0; i < 2; i++) {
        const fuzz_bytes record = fuzz_take_part(&parts);
        if (record.size > 0)
            REQUIRE_OK(dsv4_journal_append(journal, record.data, record.size, &err));
    }
    dsv4_journal_close(journal);
    const dsv4_path path = fuzz_path(JOURNAL);
    const int descriptor = open(path.text, O_WRONLY | O_CREAT | O_APPEND, 0600);
    REQUIRE(descriptor >= 0 && dsv4_write_all(descriptor, parts.data, parts.size));
    close(descriptor);
}

static void start_afresh(void)
{
    fuzz_clear_folder();
    fuzz_write("in.jsonl", (fuzz_bytes){INPUT, strlen(INPUT)});
}

/* ---- properties ---- */

/* The lines that were kept stand as they were, and each of the others is JSON. */
static void check_output(fuzz_bytes before, size_t kept_bytes, size_t kept_lines)
{
    dsv4_buffer output = read_file(OUTPUT);
    REQUIRE(output.data && kept_bytes <= dsv4_min(before.size, output.size));
    REQUIRE(memcmp(output.data, before.data, kept_bytes) == 0);
    size_t lines = kept_lines;
    for (char *line = output.data + kept_bytes, *end; *line; line = end + 1, lines++) {
        end = strchr(line, '\n');
        REQUIRE(end);
        json_t *answer = json_loadb(line, (size_t)(end - line), JSON_ALLOW_NUL, NULL);
        REQUIRE(json_is_object(json_object_get(answer, "response")));
        json_decref(answer);
    }
    REQUIRE(lines == REQUESTS);
    dsv4_buffer_free(&output);
}

static void finish(job *j, fuzz_bytes output, bool with_h5)
{
    dsv4_error err;
    const size_t kept_bytes = (size_t)j->store.output.bytes, kept_lines = j->store.output.lines;
    run_until(j, REQUESTS);
    REQUIRE_OK(dsv4_store_publish(&j->store, &err));
    check_output(output, kept_bytes, kept_lines);
    close_job(j);
    REQUIRE_OK(open_job(j, with_h5, &err));
    REQUIRE(j->store.done == REQUESTS);
}

bool fuzz_try(fuzz_bytes input)
{
    start_afresh();
    const fuzz_bytes output = fuzz_take_part(&input);
    fuzz_write(OUTPUT, output);
    write_resume(fuzz_take_part(&input));
    const bool with_h5 = input.size > 0;
    if (with_h5)
        write_journal(input);

    dsv4_error err;
    job j;
    const bool accepted = ACCEPTED(open_job(&j, with_h5, &err));
    if (accepted) {
        finish(&j, output, with_h5);
    } else {
        dsv4_buffer after = read_file(OUTPUT);
        REQUIRE(fuzz_holds(&after, output));
        dsv4_buffer_free(&after);
    }
    close_job(&j);
    return accepted;
}

/* ---- seeds ---- */

/* Stops with `done` lines written, and two tokens of every other reply drawn. */
static void run_and_stop(size_t done, bool with_h5)
{
    dsv4_error err;
    job j;
    dsv4_entry entries[REQUESTS];
    start_afresh();
    REQUIRE_OK(open_job(&j, with_h5, &err));
    run_until(&j, done);
    for (size_t i = done; i < REQUESTS; i++) {
        run_request(&j, 2, &entries[i]);
        entries[i].next = i + 1 < REQUESTS ? &entries[i + 1] : NULL;
    }
    REQUIRE_OK(dsv4_store_save(&j.store, &entries[done], &err));
    for (size_t i = done; i < REQUESTS; i++)
        free_entry(&entries[i]);
    if (with_h5)
        memcpy(journal_job, j.store.job, sizeof journal_job);
    close_job(&j);
}

static void add_seed(size_t done, bool with_h5)
{
    run_and_stop(done, with_h5);
    dsv4_buffer seed = read_file(OUTPUT), resume = read_file(RESUME);
    dsv4_buffer_append_text(&seed, FUZZ_NEXT);
    char *rest = resume.data;
    for (const char *line; (line = strsep(&rest, "\n")) && *line;)
        dsv4_buffer_print(&seed, "%s\n", line + CHECKSUM_DIGITS + 1);
    const size_t first_index = seed.size + strlen(FUZZ_NEXT);
    if (with_h5)
        dsv4_journal_close(open_journal(&seed));
    fuzz_add_seed(seed.data, seed.size);
    if (with_h5) {
        seed.data[first_index] = 9;
        fuzz_add_bad_seed(seed.data, seed.size);
    }
    dsv4_buffer_free(&resume);
    dsv4_buffer_free(&seed);
}

void fuzz_set_up(void)
{
    add_seed(2, true);
    add_seed(1, true);
    add_seed(1, false);
    add_seed(0, false);
}
