/* No damage to a saved state goes unnoticed, and no failed write leaves a file. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "io/store/durable.h"
#include "io/store/state_file.h"
#include "tests/unit/io/hdf5_leaks.h"
#include "tests/unit/unit.h"

static int32_t tokens[] = {5, 6, 7, 8, 9};
static const char ITEMS[] = "abcdefghijkl";
static const dsv4_state_origin ORIGIN = {"model", "0-5:cpu"};
static const dsv4_piece PIECE = {"layers/0/window", 4, 2, 3};
static char path[] = "/tmp/dsv4-state-XXXXXX";

static dsv4_status save(dsv4_error *err)
{
    dsv4_state_file *file =
        dsv4_state_file_create(path, &ORIGIN, &(dsv4_state_header){tokens, 5, 1, 4});
    dsv4_state_file_add(file, &(dsv4_piece){"layers/0/entries", 8});
    dsv4_state_file_add(file, &PIECE);
    dsv4_state_file_write(file, ITEMS, 1);
    dsv4_state_file_write(file, ITEMS + 4, 2);
    return dsv4_state_file_close(file, true, err);
}

/* Whether it is accepted, in which case it must be as it was saved. */
static bool is_accepted(void)
{
    dsv4_error err;
    dsv4_state_header header;
    dsv4_state_file *file;
    if (dsv4_state_file_open(path, &ORIGIN, &header, &file, &err) != DSV4_OK) {
        assert_non_null(strstr(err.message, path));
        return false;
    }
    assert_true(header.length == 5 && header.least == 1 && header.stem == 4);
    assert_memory_equal(header.tokens, tokens, sizeof tokens);
    free(header.tokens);
    dsv4_piece absent = {"drafter/0/window", 4}, piece = PIECE;
    dsv4_state_file_find(file, &absent, false);
    dsv4_state_file_find(file, &piece, true);
    assert_true(absent.count == 0 && (piece.count == 0 || piece.count == PIECE.count));
    char items[sizeof ITEMS] = "";
    dsv4_state_file_read(file, items, piece.count);
    if (dsv4_state_file_close(file, false, &err) != DSV4_OK)
        return false;
    assert_int_equal(piece.first, PIECE.first);
    assert_string_equal(items, ITEMS);
    return true;
}

static void flip(FILE *file, long at)
{
    fseek(file, at, SEEK_SET);
    const int byte = fgetc(file);
    fseek(file, at, SEEK_SET);
    fputc(byte ^ 1 << at % 8, file);
    fflush(file);
}

static void a_flipped_bit_is_refused_or_lies_where_nothing_is_read(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(save(&err));
    assert_true(is_accepted());
    FILE *file = fopen(path, "r+");
    assert_non_null(file);
    fseek(file, 0, SEEK_END);
    size_t refused = 0;
    for (long at = ftell(file); at-- > 0;) {
        flip(file, at);
        refused += !is_accepted();
        flip(file, at);
    }
    fclose(file);
    assert_true(refused > 1000 && is_accepted());
}

static void a_full_disk_leaves_the_old_file(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(save(&err));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    const int free_descriptor = dup(0);
    close(free_descriptor);
    const dsv4_status status = save(&err);
    assert_int_equal(fcntl(free_descriptor, F_GETFD), -1);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(status, DSV4_FAILED);
    assert_non_null(strstr(err.message, "File too large"));
    char drafts[sizeof path + 2];
    snprintf(drafts, sizeof drafts, "%s.*", path);
    glob_t found;
    assert_int_equal(glob(drafts, 0, NULL, &found), GLOB_NOMATCH);
    assert_true(is_accepted());
}

static void two_writers_do_not_meet(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_state_file *slow =
        dsv4_state_file_create(path, &ORIGIN, &(dsv4_state_header){tokens, 5, 1, 4});
    dsv4_state_file_add(slow, &PIECE);
    assert_ok(dsv4_check_writable(path, &err));
    assert_ok(save(&err));
    assert_true(is_accepted());
    dsv4_state_file_write(slow, ITEMS, 3);
    assert_ok(dsv4_state_file_close(slow, true, &err));
    assert_true(is_accepted());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flipped_bit_is_refused_or_lies_where_nothing_is_read),
        cmocka_unit_test(a_full_disk_leaves_the_old_file),
        cmocka_unit_test(two_writers_do_not_meet),
    };
    close(mkstemp(path));
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
