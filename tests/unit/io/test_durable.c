#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/store/durable.h"
#include "tests/unit/io/scratch.h"

static void creates_and_replaces(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(dsv4_replace_file("a", "fir\0st", 6, &err));
    assert_file_holds("a", "fir\0st", 6);
    put_text("a" DSV4_DRAFT_SUFFIX, "left by a killed job");
    assert_ok(dsv4_replace_file("a", NULL, 0, &err));
    assert_file_holds("a", "", 0);
    assert_folder_holds("a ");
}

static void leaves_a_download_alone(void **state)
{
    (void)state;
    dsv4_error err;
    put_text("a.partial", "half");
    assert_ok(dsv4_check_draft("a", &err));
    assert_ok(dsv4_check_writable("a", &err));
    assert_ok(dsv4_replace_file("a", "new", 3, &err));
    assert_file_holds("a.partial", "half", 4);
    assert_folder_holds("a a.partial ");
}

static void leaves_a_running_jobs_draft_alone(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_draft first;
    assert_ok(dsv4_draft_name("a", &first, &err));
    assert_ok(dsv4_draft_create(&first, &err));
    put_text(first.partial.text, "first");
    assert_fails(dsv4_check_draft("a", &err), DSV4_BAD_INPUT, "another job is writing a;");
    assert_fails(dsv4_replace_file("a", "x", 1, &err), DSV4_FAILED, "another job is writing a;");
    assert_ok(dsv4_check_writable("a", &err));
    assert_ok(dsv4_draft_commit(&first, &err));
    dsv4_draft_close(&first);
    assert_file_holds("a", "first", 5);
    assert_folder_holds("a ");
}

/* As can happen on a file system without locks. */
static void a_draft_that_was_replaced_is_neither_committed_nor_removed(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_draft first;
    assert_ok(dsv4_draft_name("a", &first, &err));
    assert_ok(dsv4_draft_create(&first, &err));
    assert_int_equal(unlink(first.partial.text), 0);
    put_text(first.partial.text, "second");
    assert_fails(dsv4_draft_commit(&first, &err), DSV4_FAILED, "deleted or replaced");
    dsv4_draft_close(&first);
    assert_folder_holds("a" DSV4_DRAFT_SUFFIX " ");
}

static void writes_through_a_link(void **state)
{
    (void)state;
    dsv4_error err;
    put_text("real", "old");
    assert_int_equal(symlink("real", "link"), 0);
    assert_ok(dsv4_replace_file("link", "new", 3, &err));
    assert_file_holds("real", "new", 3);
    assert_folder_holds("link real ");
}

static void a_full_disk_leaves_the_old_file(void **state)
{
    (void)state;
    dsv4_error err;
    put_text("a", "old");
    limit_file_size(4);
    const dsv4_status status = dsv4_replace_file("a", "much longer", 11, &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, DSV4_FAILED, "cannot write a: File too large");
    assert_file_holds("a", "old", 3);
    assert_folder_holds("a ");
}

static void names_a_bad_path(void **state)
{
    (void)state;
    dsv4_error err;
    assert_fails(dsv4_replace_file("no/a", "x", 1, &err), DSV4_FAILED, "no/a: No such file");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(dsv4_replace_file("pipe", "x", 1, &err), DSV4_BAD_INPUT, "not a regular file");
    assert_fails(dsv4_replace_file("", "x", 1, &err), DSV4_BAD_INPUT, "not a regular file");
    char long_path[PATH_MAX + 1] = {0};
    memset(long_path, 'a', PATH_MAX);
    assert_fails(dsv4_replace_file(long_path, "x", 1, &err), DSV4_BAD_INPUT, "too long");
    assert_folder_holds("pipe ");
}

static void failures_leave_errno(void **state)
{
    (void)state;
    put_text("a", "");
    const int read_only = open("a", O_RDONLY);
    assert_false(dsv4_write_all(read_only, "x", 1));
    assert_int_equal(errno, EBADF);
    close(read_only);
    assert_true(dsv4_sync_folder_of("absent"));
    assert_false(dsv4_sync_folder_of("absent/a"));
    assert_int_equal(errno, ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(creates_and_replaces),
        scratch_test(leaves_a_download_alone),
        scratch_test(leaves_a_running_jobs_draft_alone),
        scratch_test(a_draft_that_was_replaced_is_neither_committed_nor_removed),
        scratch_test(writes_through_a_link),
        scratch_test(a_full_disk_leaves_the_old_file),
        scratch_test(names_a_bad_path),
        scratch_test(failures_leave_errno),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
