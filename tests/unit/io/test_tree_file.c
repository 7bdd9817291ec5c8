#include <hdf5.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/store/tree_file.h"
#include "tests/unit/io/hdf5_leaks.h"
#include "tests/unit/io/scratch.h"

static const dsv4_tree_format FORMAT = {"dsv4-test", 2};

static dsv4_status write_json(const char *path, const char *text, dsv4_error *err)
{
    json_t *document = json_loads(text, 0, NULL);
    assert_non_null(document);
    const dsv4_status status = dsv4_tree_file_write(path, FORMAT, document, err);
    json_decref(document);
    return status;
}

static void assert_comes_back_as(const char *written, const char *read)
{
    dsv4_error err;
    json_t *got, *wanted = json_loads(read, 0, NULL);
    assert_ok(write_json("a.h5", written, &err));
    assert_ok(dsv4_tree_file_read("a.h5", FORMAT, &got, &err));
    json_object_update_new(wanted, json_pack("{ss si ss}", "format", "dsv4-test", "format_version",
                                             2, "dsv4_version", DSV4_VERSION));
    if (!json_equal(got, wanted))
        fail_msg("read %s", json_dumps(got, 0));
    json_decref(got);
    json_decref(wanted);
}

static void assert_refused(const char *path, dsv4_tree_format format, const char *cause)
{
    dsv4_error err;
    json_t *document;
    assert_fails(dsv4_tree_file_read(path, format, &document, &err), DSV4_BAD_INPUT, cause);
    assert_non_null(strstr(err.message, path));
    assert_null(document);
}

static void a_document_comes_back(void **state)
{
    (void)state;
    const char *document =
        "{\"text\": \"né\", \"empty\": \"\", \"large\": 9007199254740993, \"real\": 2.0,"
        " \"group\": {\"a/b\": -1, \"none\": {}, \"whole\": [1, 9007199254740993]},"
        " \"list\": [{\"n\": 0}, {}, {}, {}, {}, {}, {}, {}, {}, {\"n\": 9}, {\"n\": [0.5]}]}";
    assert_comes_back_as(document, document);
    assert_comes_back_as("{\"yes\": true, \"no\": false, \"null\": null, \"none\": [],"
                         " \"mixed\": [1, 2.5], \"format_version\": 7}",
                         "{\"yes\": 1, \"no\": 0, \"mixed\": [1.0, 2.5]}");
}

static void a_failed_write_leaves_the_old_file(void **state)
{
    (void)state;
    dsv4_error err;
    put_text("a.h5", "old");
    assert_fails(write_json("a.h5", "{\"a\": [1, \"two\"]}", &err), DSV4_FAILED,
                 "cannot write a.h5");
    limit_file_size(100);
    const dsv4_status status = write_json("a.h5", "{}", &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, DSV4_FAILED, "cannot write a.h5: File too large");
    assert_file_holds("a.h5", "old", 3);
    assert_folder_holds("a.h5 ");
    assert_comes_back_as("{\"later\": 1}", "{\"later\": 1}");
}

static void other_files_are_refused(void **state)
{
    (void)state;
    dsv4_error err;
    assert_refused("absent.h5", FORMAT, "No such file");
    assert_refused("..", FORMAT, "it is a folder");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", FORMAT, "not a regular file");
    put_text("text.h5", "{}");
    assert_refused("text.h5", FORMAT, "not an HDF5 file");
    put_text("empty.h5", "");
    assert_refused("empty.h5", FORMAT, "not an HDF5 file");
    assert_ok(write_json("a.h5", "{}", &err));
    assert_refused("a.h5", DSV4_BENCH_FORMAT, "a dsv4-test file, not a dsv4-bench file");
    assert_refused("a.h5", (dsv4_tree_format){"dsv4-test", 1}, "version 2");
    assert_int_equal(truncate("a.h5", 200), 0);
    assert_refused("a.h5", FORMAT, "cut short");
}

static void a_changed_byte_is_noticed(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(write_json("a.h5", "{\"g\": {\"speed\": 1}}", &err));
    dsv4_buffer bytes = get_file("a.h5");
    char *name = memmem(bytes.data, bytes.size, "speed", 5);
    assert_non_null(name);
    *name = 'S';
    put_file("a.h5", bytes.data, bytes.size);
    dsv4_buffer_free(&bytes);
    assert_refused("a.h5", FORMAT, "/g cannot be read; the file is damaged");
}

static void a_group_that_contains_itself_is_refused(void **state)
{
    (void)state;
    dsv4_error err;
    assert_ok(write_json("a.h5", "{\"g\": {}}", &err));
    const hid_t file = H5Fopen("a.h5", H5F_ACC_RDWR, H5P_DEFAULT);
    assert_true(H5Lcreate_hard(file, "g", file, "g/g", H5P_DEFAULT, H5P_DEFAULT) >= 0);
    H5Fclose(file);
    assert_refused("a.h5", FORMAT, "/g/g is nested too deeply");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_document_comes_back),
        scratch_test(a_failed_write_leaves_the_old_file),
        scratch_test(other_files_are_refused),
        scratch_test(a_changed_byte_is_noticed),
        scratch_test(a_group_that_contains_itself_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
