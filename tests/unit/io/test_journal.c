#include <errno.h>
#include <stdbool.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/util.h"
#include "io/store/journal.h"
#include "tests/unit/io/scratch.h"

enum { VERSION = 2, HEADER_BYTES = 48, FRAME_BYTES = 24 };
static const char *const RECORDS[] = {"first", "", "the third"};

static bool has_locks = true;

/* The linker's --wrap sends calls of flock here. */
int __real_flock(int descriptor, int operation);
int __wrap_flock(int descriptor, int operation);
int __wrap_flock(int descriptor, int operation)
{
    errno = ENOLCK;
    return has_locks ? __real_flock(descriptor, operation) : -1;
}

static dsv4_status check_record(void *context, const void *record, size_t size, dsv4_error *err)
{
    (void)err;
    size_t *count = context;
    assert_in_range(*count, 0, DSV4_COUNT(RECORDS) - 1);
    assert_int_equal(size, strlen(RECORDS[*count]));
    assert_memory_equal(record, RECORDS[*count], size);
    ++*count;
    return DSV4_OK;
}

static dsv4_journal *open_holding(size_t wanted)
{
    dsv4_error err;
    dsv4_journal *journal;
    size_t count = 0;
    assert_ok(dsv4_journal_open("j", VERSION, "job", check_record, &count, &journal, &err));
    assert_int_equal(count, wanted);
    return journal;
}

static void append_from(dsv4_journal *journal, size_t first)
{
    dsv4_error err;
    for (size_t i = first; i < DSV4_COUNT(RECORDS); i++)
        assert_ok(dsv4_journal_append(journal, RECORDS[i], strlen(RECORDS[i]), &err));
}

static dsv4_buffer whole_journal(void)
{
    dsv4_journal *journal = open_holding(0);
    append_from(journal, 0);
    dsv4_journal_close(journal);
    return get_file("j");
}

static size_t end_of(size_t records)
{
    size_t end = HEADER_BYTES;
    for (size_t i = 0; i < records; i++)
        end += FRAME_BYTES + strlen(RECORDS[i]);
    return end;
}

static void assert_recovers(size_t good_bytes, const dsv4_buffer *whole)
{
    size_t kept = DSV4_COUNT(RECORDS);
    while (kept > 0 && end_of(kept) > good_bytes)
        kept--;
    dsv4_journal *journal = open_holding(kept);
    assert_file_holds("j", whole->data, end_of(kept));
    append_from(journal, kept);
    dsv4_journal_close(journal);
    assert_file_holds("j", whole->data, whole->size);
}

static void recovers_from_a_cut_at_any_byte(void **state)
{
    (void)state;
    dsv4_buffer whole = whole_journal();
    for (size_t cut = 0; cut <= whole.size; cut++) {
        put_file("j", whole.data, cut);
        assert_recovers(cut, &whole);
    }
    dsv4_buffer_free(&whole);
}

static void recovers_from_damage_to_any_byte_of_a_record(void **state)
{
    (void)state;
    dsv4_buffer whole = whole_journal();
    for (size_t at = HEADER_BYTES; at < whole.size; at++) {
        whole.data[at] ^= 0x40;
        put_file("j", whole.data, whole.size);
        whole.data[at] ^= 0x40;
        assert_recovers(at, &whole);
    }
    dsv4_buffer_free(&whole);
}

static void zeros_and_stale_copies_are_no_records(void **state)
{
    (void)state;
    dsv4_buffer whole = whole_journal(), twice = get_file("j");
    assert_int_equal(truncate("j", 4096), 0);
    assert_recovers(whole.size, &whole);
    dsv4_buffer_append(&twice, whole.data + HEADER_BYTES, whole.size - HEADER_BYTES);
    put_file("j", twice.data, twice.size);
    assert_recovers(whole.size, &whole);
    dsv4_buffer_free(&whole);
    dsv4_buffer_free(&twice);
}

static void goes_on_after_a_full_disk(void **state)
{
    (void)state;
    static const char LARGE[1000];
    dsv4_error err;
    dsv4_journal *journal = open_holding(0);
    limit_file_size(500);
    const dsv4_status status = dsv4_journal_append(journal, LARGE, sizeof LARGE, &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, DSV4_FAILED, "cannot write j: File too large");
    append_from(journal, 0);
    size_t count = 0;
    assert_ok(dsv4_journal_replay(journal, check_record, &count, &err));
    assert_int_equal(count, DSV4_COUNT(RECORDS));
    dsv4_journal_close(journal);
    dsv4_journal_close(open_holding(count));
}

static void a_replay_notices_damage(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_journal *journal = open_holding(0);
    append_from(journal, 0);
    assert_int_equal(truncate("j", (off_t)end_of(2)), 0);
    size_t count = 0;
    assert_fails(dsv4_journal_replay(journal, check_record, &count, &err), DSV4_FAILED, "damaged");
    dsv4_journal_close(journal);
}

static void assert_refused(uint32_t version, const char *job, const char *cause)
{
    dsv4_error err;
    dsv4_journal *journal;
    size_t count = 0;
    dsv4_buffer before = get_file("j");
    assert_fails(dsv4_journal_open("j", version, job, check_record, &count, &journal, &err),
                 DSV4_BAD_INPUT, cause);
    assert_null(journal);
    assert_file_holds("j", before.data, before.size);
    dsv4_buffer_free(&before);
}

static void leaves_alone_what_is_not_its_own(void **state)
{
    (void)state;
    dsv4_journal *journal = open_holding(0);
    assert_refused(VERSION, "job", "another job is writing j");
    append_from(journal, 0);
    dsv4_journal_close(journal);
    assert_refused(
        VERSION, "other",
        "j belongs to another job, or has other activations; delete it or choose another name");
    assert_refused(VERSION - 1, "job", "newer");
    dsv4_error err;
    size_t count = 0;
    assert_ok(dsv4_journal_open("j", VERSION + 1, "job", check_record, &count, &journal, &err));
    assert_true(count > 0); /* a later version takes its records */
    dsv4_journal_close(journal);
    put_text("j", "notes");
    assert_refused(VERSION, "job", "j is not a journal");
}

static void works_without_locks(void **state)
{
    (void)state;
    has_locks = false;
    dsv4_journal *journal = open_holding(0);
    has_locks = true;
    assert_folder_holds("j ");
    dsv4_journal_close(journal);
    assert_folder_holds("");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(recovers_from_a_cut_at_any_byte),
        scratch_test(recovers_from_damage_to_any_byte_of_a_record),
        scratch_test(zeros_and_stale_copies_are_no_records),
        scratch_test(goes_on_after_a_full_disk),
        scratch_test(a_replay_notices_damage),
        scratch_test(leaves_alone_what_is_not_its_own),
        scratch_test(works_without_locks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
