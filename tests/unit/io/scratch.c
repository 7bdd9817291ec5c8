#include "tests/unit/io/scratch.h"

#include <dirent.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/file.h"

static dsv4_path folder;

int enter_scratch(void **state)
{
    (void)state;
    dsv4_error err;
    const char *parent = getenv("TMPDIR");
    assert_ok(dsv4_path_join(parent ? parent : "/tmp", "dsv4-test-XXXXXX", &folder, &err));
    return mkdtemp(folder.text) ? chdir(folder.text) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state)
{
    (void)state;
    limit_file_size(RLIM_INFINITY);
    return chdir("/") || nftw(folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void put_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void put_text(const char *path, const char *text)
{
    put_file(path, text, strlen(text));
}

dsv4_buffer get_file(const char *path)
{
    dsv4_error err;
    dsv4_buffer content = {0};
    assert_ok(dsv4_read_text(path, &content, &err));
    return content;
}

void assert_file_holds(const char *path, const void *bytes, size_t size)
{
    dsv4_buffer content = get_file(path);
    assert_int_equal(content.size, size);
    assert_true(memcmp(content.data, bytes, size) == 0);
    dsv4_buffer_free(&content);
}

void assert_folder_holds(const char *names)
{
    struct dirent **entries;
    const int count = scandir(".", &entries, NULL, alphasort);
    assert_true(count >= 0);
    dsv4_buffer found = {0};
    dsv4_buffer_reserve(&found, 0);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.') {
            dsv4_buffer_append_text(&found, entries[i]->d_name);
            dsv4_buffer_append_text(&found, " ");
        }
        free(entries[i]);
    }
    free(entries);
    assert_string_equal(found.data, names);
    dsv4_buffer_free(&found);
}

void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}
