#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/random.h"
#include "base/util.h"
#include "io/store/hdf5_helpers.h"
#include "io/store/results_file.h"
#include "io/store/results_record.h"
#include "tests/unit/allocations.h"
#include "tests/unit/io/scratch.h"

#define JOB "0123abcd"

enum { MOST_TOKENS = 200, MOST_CHOICES = 3 };

static dsv4_provenance job_of(uint64_t requests)
{
    return (dsv4_provenance){JOB, "modèle", "f00d", "beef", "{\"temp\": 1}", "cpu-1", requests};
}

typedef struct {
    dsv4_request_record record;
    dsv4_choice_record choices[MOST_CHOICES];
    int32_t tokens[MOST_TOKENS + MOST_CHOICES];
    double logprobs[MOST_TOKENS + MOST_CHOICES];
    char custom_id[8];
} sample;

/* Row `row` of every test's job, with each kind of absent and empty part in turn. */
static void make_sample(size_t row, sample *out)
{
    static const char *const REASONS[] = {"stop", "length", "tool_calls"};
    uint64_t random = row;
    for (size_t i = 0; i < DSV4_COUNT(out->tokens); i++) {
        out->tokens[i] = (int32_t)dsv4_random_below(&random, 129280);
        out->logprobs[i] = i == 5 ? -INFINITY : -out->tokens[i] / 7.0;
    }
    for (size_t i = 0; i < MOST_CHOICES; i++)
        out->choices[i] = (dsv4_choice_record){
            UINT64_MAX - row - i, REASONS[(row + i) % 3], out->tokens + i, out->logprobs + i,
            row % 11 == 2 ? 0 : dsv4_random_below(&random, MOST_TOKENS)};
    memcpy(out->custom_id,
           "a\0\xc3\xa9"
           "bcd",
           sizeof out->custom_id);
    const bool refused = row % 5 == 3, named = row % 4 != 1;
    out->record = (dsv4_request_record){
        .index = 2 * row,
        .custom_id = named ? out->custom_id : NULL,
        .custom_id_size = named ? row % 7 : 0,
        .status = refused ? 400 : 200,
        .prompt = refused ? NULL : out->tokens + 1,
        .prompt_count = refused ? 0 : 1 + row % 50,
        .choices = refused ? NULL : out->choices,
        .choice_count = refused ? 0 : 1 + row % MOST_CHOICES,
    };
}

static dsv4_status append_until(dsv4_results_file *file, size_t end, dsv4_error *err)
{
    for (size_t row = dsv4_results_file_count(file); row < end; row++) {
        sample request;
        make_sample(row, &request);
        DSV4_TRY(dsv4_results_file_append(file, &request.record, err));
    }
    return DSV4_OK;
}

/* One run of a job, which stops in good order once it has `end` requests. */
static dsv4_status run(const char *path, size_t end, uint64_t requests, dsv4_error *err)
{
    const dsv4_provenance provenance = job_of(requests);
    dsv4_results_file *file;
    DSV4_TRY(dsv4_results_file_open(path, JOB, (dsv4_track_datasets){0}, &file, err));
    dsv4_status status = append_until(file, end, err);
    if (status == DSV4_OK)
        status = dsv4_results_file_publish(file, &provenance, err);
    dsv4_results_file_close(file);
    return status;
}

static size_t count_at_open(const char *path)
{
    dsv4_error err;
    dsv4_results_file *file;
    assert_ok(dsv4_results_file_open(path, JOB, (dsv4_track_datasets){0}, &file, &err));
    const size_t count = dsv4_results_file_count(file);
    dsv4_results_file_close(file);
    return count;
}

static int64_t integer_of(const char *path, const char *name)
{
    int64_t value = 0;
    const hid_t file = dsv4_hdf5_open_to_read(path);
    assert_true(dsv4_hdf5_read_integer(file, name, &value));
    H5Fclose(file);
    return value;
}

/* Compares a whole dataset, and frees `wanted`. */
static void assert_dataset(hid_t file, const char *name, hid_t type, dsv4_buffer *wanted)
{
    const hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT), space = H5Dget_space(dataset);
    const hid_t stored = H5Dget_type(dataset), settings = H5Dget_create_plist(dataset);
    assert_true(H5Tequal(stored, type) > 0);
    assert_true(H5Pget_filter_by_id2(settings, H5Z_FILTER_FLETCHER32, NULL, NULL, NULL, 0, NULL,
                                     NULL) >= 0);
    assert_int_equal(H5Sget_simple_extent_npoints(space), wanted->size / H5Tget_size(type));
    char *got = malloc(wanted->size + 1);
    assert_true(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, got) >= 0);
    if (wanted->size > 0 && memcmp(got, wanted->data, wanted->size) != 0)
        fail_msg("%s differs", name);
    free(got);
    dsv4_buffer_free(wanted);
    H5Pclose(settings);
    H5Tclose(stored);
    H5Sclose(space);
    H5Dclose(dataset);
}

static void add_number(dsv4_buffer *to, uint64_t number)
{
    dsv4_buffer_append(to, &number, sizeof number);
}

static void assert_requests(hid_t file, size_t rows)
{
    dsv4_buffer index = {0}, status = {0}, named = {0}, ids = {0}, prompts = {0};
    dsv4_buffer id_offsets = {0}, prompt_offsets = {0}, choice_offsets = {0};
    for (size_t row = 0, choices = 0;; row++) {
        add_number(&id_offsets, ids.size);
        add_number(&prompt_offsets, prompts.size / sizeof(int32_t));
        add_number(&choice_offsets, choices);
        if (row == rows)
            break;
        sample request;
        make_sample(row, &request);
        const dsv4_request_record *record = &request.record;
        add_number(&index, record->index);
        dsv4_buffer_append(&status, &record->status, sizeof record->status);
        dsv4_buffer_append(&named, record->custom_id ? "\1" : "\0", 1);
        dsv4_buffer_append(&ids, record->custom_id, record->custom_id_size);
        dsv4_buffer_append(&prompts, record->prompt, record->prompt_count * sizeof(int32_t));
        choices += record->choice_count;
    }
    assert_dataset(file, "requests/index", H5T_STD_I64LE, &index);
    assert_dataset(file, "requests/status", H5T_STD_I32LE, &status);
    assert_dataset(file, "requests/has_custom_id", H5T_STD_U8LE, &named);
    assert_dataset(file, "requests/custom_id", H5T_STD_U8LE, &ids);
    assert_dataset(file, "requests/custom_id_offsets", H5T_STD_I64LE, &id_offsets);
    assert_dataset(file, "requests/prompt", H5T_STD_I32LE, &prompts);
    assert_dataset(file, "requests/prompt_offsets", H5T_STD_I64LE, &prompt_offsets);
    assert_dataset(file, "requests/choice_offsets", H5T_STD_I64LE, &choice_offsets);
}

static void assert_choices(hid_t file, size_t rows)
{
    dsv4_buffer owners = {0}, seeds = {0}, reasons = {0}, tokens = {0}, logprobs = {0};
    dsv4_buffer offsets = {0};
    add_number(&offsets, 0);
    for (size_t row = 0; row < rows; row++) {
        sample request;
        make_sample(row, &request);
        for (size_t i = 0; i < request.record.choice_count; i++) {
            const dsv4_choice_record *choice = &request.choices[i];
            char reason[11] = {0};
            snprintf(reason, sizeof reason, "%s", choice->finish_reason);
            add_number(&owners, row);
            add_number(&seeds, choice->seed);
            dsv4_buffer_append(&reasons, reason, sizeof reason);
            dsv4_buffer_append(&tokens, choice->tokens, choice->count * sizeof(int32_t));
            dsv4_buffer_append(&logprobs, choice->logprobs, choice->count * sizeof(double));
            add_number(&offsets, tokens.size / sizeof(int32_t));
        }
    }
    const hid_t text = H5Tcopy(H5T_C_S1);
    H5Tset_size(text, 11);
    assert_dataset(file, "choices/request", H5T_STD_I64LE, &owners);
    assert_dataset(file, "choices/seed", H5T_STD_U64LE, &seeds);
    assert_dataset(file, "choices/finish_reason", text, &reasons);
    assert_dataset(file, "choices/tokens", H5T_STD_I32LE, &tokens);
    assert_dataset(file, "choices/logprobs", H5T_IEEE_F64LE, &logprobs);
    assert_dataset(file, "choices/token_offsets", H5T_STD_I64LE, &offsets);
    H5Tclose(text);
}

static void assert_results(const char *path, size_t rows, uint64_t requests)
{
    const dsv4_provenance job = job_of(requests);
    const char *const texts[][2] = {
        {"format", "dsv4-batch"},
        {"dsv4_version", DSV4_VERSION},
        {"job", job.job},
        {"model", job.model},
        {"model_fingerprint", job.model_fingerprint},
        {"input_sha256", job.input_sha256},
        {"settings", job.settings},
        {"arithmetic", job.arithmetic},
    };
    assert_int_equal(integer_of(path, "format_version"), 1);
    assert_int_equal(integer_of(path, "requests"), requests);
    assert_int_equal(integer_of(path, "complete"), rows == requests);
    const hid_t file = dsv4_hdf5_open_to_read(path);
    for (size_t i = 0; i < DSV4_COUNT(texts); i++)
        assert_true(dsv4_hdf5_has_text(file, texts[i][0], texts[i][1]));
    assert_requests(file, rows);
    assert_choices(file, rows);
    H5Fclose(file);
}

static void assert_same_files(const char *path, const char *other)
{
    dsv4_buffer wanted = get_file(other);
    assert_file_holds(path, wanted.data, wanted.size);
    dsv4_buffer_free(&wanted);
}

static void stores_what_it_is_given(void **state)
{
    (void)state;
    static const size_t ROWS[] = {0, 1, 4, 500};
    dsv4_error err;
    for (size_t i = 0; i < DSV4_COUNT(ROWS); i++) {
        put_text("out", "");
        assert_ok(run("out", ROWS[i], ROWS[i], &err));
        assert_results("out", ROWS[i], ROWS[i]);
        assert_int_equal(count_at_open("out"), ROWS[i]);
        assert_folder_holds("out ");
    }
}

static void memory_does_not_grow_with_the_job(void **state)
{
    (void)state;
    enum { ROWS = 16384 }; /* a whole chunk of requests, and one offset more */
    dsv4_error err;
    allocated_bytes = 0;
    assert_ok(run("out", ROWS, ROWS, &err));
    assert_in_range(allocated_bytes, 1, 2000000); /* of 30 MB */
    assert_results("out", ROWS, ROWS);
}

static void stops_and_time_change_no_byte(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(run("whole", 300, 300, &err));
    const time_t then = time(NULL);
    for (size_t end = 0; end < 300; end += 70) {
        assert_ok(run("out", end, 300, &err));
        assert_results("out", end, 300);
        assert_int_equal(count_at_open("out"), end);
    }
    assert_folder_holds("out out.journal whole ");
    while (time(NULL) == then)
        usleep(10000);
    assert_ok(run("out", 300, 300, &err));
    assert_same_files("out", "whole");
    assert_folder_holds("out whole ");
}

static void kills_change_no_byte(void **state)
{
    (void)state;
    enum { ROWS = 400 };
    dsv4_error err;
    assert_ok(run("whole", ROWS, ROWS, &err));
    uint64_t random = 7;
    size_t held = 0;
    for (int round = 0; round < 20; round++) {
        const pid_t job = fork();
        if (job == 0) {
            for (size_t end = held; run("out", dsv4_min(end, ROWS - 1), ROWS, &err) == DSV4_OK;)
                end += 10;
            _exit(1);
        }
        assert_true(job > 0);
        usleep((useconds_t)dsv4_random_below(&random, 20000));
        int outcome;
        kill(job, SIGKILL);
        assert_int_equal(waitpid(job, &outcome, 0), job);
        assert_true(WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGKILL);
        const size_t now = count_at_open("out"); /* refuses a file that is not readable */
        assert_in_range(now, held, ROWS - 1);
        held = now;
    }
    assert_ok(run("out", ROWS, ROWS, &err));
    assert_same_files("out", "whole");
    assert_folder_holds("out whole ");
}

/* In a process of its own, since HDF5 does not release all that it holds after a failed write. */
static void publish_on_a_full_disk(rlim_t room, uint64_t requests)
{
    const pid_t job = fork();
    if (job == 0) {
        dsv4_error err;
        limit_file_size(room);
        const bool refused = run("out", requests, requests, &err) == DSV4_FAILED &&
                             strcmp(err.message, "cannot write out: File too large") == 0;
        limit_file_size(RLIM_INFINITY);
        _exit(refused && run("second", 1, 1, &err) == DSV4_OK && unlink("second") == 0 ? 0 : 1);
    }
    int outcome;
    assert_int_equal(waitpid(job, &outcome, 0), job);
    assert_int_equal(outcome, 0);
}

static void a_full_disk_loses_nothing(void **state)
{
    (void)state;
    enum { ROWS = 1000 };
    dsv4_error err;
    dsv4_results_file *file;
    struct stat whole;
    assert_ok(run("whole", ROWS, ROWS, &err));
    assert_int_equal(stat("whole", &whole), 0);
    assert_ok(run("out", 10, ROWS, &err));

    assert_ok(dsv4_results_file_open("out", JOB, (dsv4_track_datasets){0}, &file, &err));
    limit_file_size(100000);
    const dsv4_status status = append_until(file, ROWS, &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, DSV4_FAILED, "cannot write out.journal: File too large");
    assert_ok(append_until(file, ROWS, &err));
    assert_ok(dsv4_results_file_sync(file, &err));
    dsv4_results_file_close(file);

    for (rlim_t missing = (rlim_t)whole.st_size; missing > 0; missing /= 3) {
        publish_on_a_full_disk((rlim_t)whole.st_size - missing, ROWS);
        assert_folder_holds("out out.journal whole ");
        assert_results("out", 10, ROWS);
    }
    assert_ok(run("out", ROWS, ROWS, &err));
    assert_same_files("out", "whole");
}

static void a_finished_file_is_left_as_it_is(void **state)
{
    (void)state;
    dsv4_error err;
    struct stat before, after;
    assert_ok(run("out", 5, 6, &err));
    assert_int_equal(link("out.journal", "kept"), 0);
    assert_ok(run("out", 6, 6, &err));
    assert_int_equal(link("out", "first"), 0);
    /* As after a kill between the rename and the journal's removal. */
    assert_int_equal(rename("kept", "out.journal"), 0);
    for (int again = 0; again < 2; again++) {
        assert_int_equal(count_at_open("out"), 6);
        assert_ok(run("out", 6, 6, &err));
        assert_folder_holds("first out ");
    }
    assert_int_equal(stat("first", &before) | stat("out", &after), 0);
    assert_int_equal(before.st_ino, after.st_ino);
    assert_fails(run("out", 7, 7, &err), DSV4_FAILED, "it is finished");
}

static void without_its_journal_a_job_starts_again(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(run("out", 5, 6, &err));
    assert_int_equal(unlink("out.journal"), 0);
    put_text("out.dsv4.partial", "left by a killed job");
    assert_int_equal(count_at_open("out"), 0);
    assert_folder_holds("out ");
    assert_int_equal(symlink("out", "link"), 0);
    assert_ok(run("link", 6, 6, &err));
    assert_results("out", 6, 6);
}

static void assert_refused(const char *job, const char *culprit, const char *cause)
{
    dsv4_error err;
    dsv4_results_file *file;
    dsv4_buffer before = get_file(culprit);
    assert_fails(dsv4_results_file_open("out", job, (dsv4_track_datasets){0}, &file, &err),
                 DSV4_BAD_INPUT, cause);
    assert_non_null(strstr(err.message, "choose another name"));
    assert_null(file);
    assert_file_holds(culprit, before.data, before.size);
    dsv4_buffer_free(&before);
}

static void put_hdf5(const char *format, int32_t version)
{
    const hid_t file = dsv4_hdf5_create("out");
    assert_true(dsv4_hdf5_write_format(file, format, version));
    H5Fclose(file);
}

static void leaves_alone_what_is_not_its_own(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(run("out", 5, 6, &err));
    assert_refused("other", "out",
                   "out belongs to another job, or has other activations; delete it");
    assert_int_equal(rename("out", "kept"), 0);
    assert_refused("other", "out.journal",
                   "out.journal belongs to another job, or has other activations; delete it");

    dsv4_results_file *first;
    assert_ok(dsv4_results_file_open("out", JOB, (dsv4_track_datasets){0}, &first, &err));
    put_text("out.dsv4.partial", "the first job's");
    assert_refused(JOB, "out.dsv4.partial", "another job is writing out.journal");
    dsv4_results_file_close(first);
    assert_int_equal(unlink("out.dsv4.partial") | unlink("out.journal") | rename("kept", "out"), 0);

    assert_int_equal(truncate("out", 5000), 0);
    assert_refused(JOB, "out", "is damaged");
    put_text("out", "notes");
    assert_refused(JOB, "out", "out is not a batch's results file");
    put_hdf5("dsv4-logits", 1);
    assert_refused(JOB, "out", "out is not a batch's results file");
    put_hdf5("dsv4-batch", 2);
    assert_refused(JOB, "out", "out was written by a newer dsv4");
    assert_folder_holds("out ");
}

static void refuses_a_path_that_cannot_be_written(void **state)
{
    (void)state;
    dsv4_error err;
    assert_fails(run("absent/out", 1, 1, &err), DSV4_BAD_INPUT, "absent/out.journal: No such file");
    assert_fails(run(".", 1, 1, &err), DSV4_BAD_INPUT, "not a regular file");
    assert_int_equal(mkdir("out.dsv4.partial", 0700), 0);
    assert_fails(run("out", 1, 1, &err), DSV4_BAD_INPUT, "cannot create out.dsv4.partial");
    assert_folder_holds("out.dsv4.partial ");
}

static void refuses_requests_that_do_not_fit_the_job(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_results_file *file;
    assert_ok(run("out", 2, 6, &err));
    assert_ok(dsv4_results_file_open("out", JOB, (dsv4_track_datasets){0}, &file, &err));
    sample request;
    make_sample(1, &request);
    assert_fails(dsv4_results_file_append(file, &request.record, &err), DSV4_FAILED,
                 "request 2 to out after request 2");
    make_sample(2, &request);
    request.choices[1].finish_reason = "bored";
    assert_fails(dsv4_results_file_append(file, &request.record, &err), DSV4_FAILED, "'bored'");
    dsv4_provenance job = job_of(1);
    assert_fails(dsv4_results_file_publish(file, &job, &err), DSV4_FAILED, "holds 2 requests");
    job.job = "other";
    assert_fails(dsv4_results_file_publish(file, &job, &err), DSV4_FAILED, "another job");
    dsv4_results_file_close(file);
    assert_int_equal(count_at_open("out"), 2);
}

static void a_record_must_have_its_own_size(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_buffer bytes = {0}, choices = {0};
    dsv4_request_record decoded;
    sample request;
    make_sample(4, &request);
    assert_ok(dsv4_record_encode(&request.record, &bytes, &err));
    const size_t right = bytes.size;
    add_number(&bytes, 0);
    for (size_t size = 0; size <= bytes.size; size++)
        assert_int_equal(dsv4_record_decode(bytes.data, size, &choices, &decoded, &err),
                         size == right ? DSV4_OK : DSV4_BAD_INPUT);
    dsv4_buffer_free(&bytes);
    dsv4_buffer_free(&choices);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(stores_what_it_is_given),
        scratch_test(memory_does_not_grow_with_the_job),
        scratch_test(stops_and_time_change_no_byte),
        scratch_test(kills_change_no_byte),
        scratch_test(a_full_disk_loses_nothing),
        scratch_test(a_finished_file_is_left_as_it_is),
        scratch_test(without_its_journal_a_job_starts_again),
        scratch_test(leaves_alone_what_is_not_its_own),
        scratch_test(refuses_a_path_that_cannot_be_written),
        scratch_test(refuses_requests_that_do_not_fit_the_job),
        cmocka_unit_test(a_record_must_have_its_own_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
