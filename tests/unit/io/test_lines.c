#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "io/lines.h"
#include "io/spool.h"
#include "io/store/durable.h"
#include "tests/unit/allocations.h"
#include "tests/unit/io/scratch.h"

#define BOM "\xef\xbb\xbf"
#define BYTES(literal) literal, sizeof(literal) - 1

enum { BLOCK = sizeof((dsv4_stream *)NULL)->bytes };

/* Reads the file twice. `wanted` has "NUMBER:TEXT|" for each line, with "!" if it is too long. */
static void assert_lines(const char *path, const char *wanted, size_t size)
{
    dsv4_error err;
    dsv4_lines *lines;
    assert_ok(dsv4_lines_open(path, &lines, &err));
    for (int pass = 0; pass < 2; pass++) {
        dsv4_buffer got = {0};
        dsv4_buffer_reserve(&got, 0);
        for (dsv4_line line;;) {
            assert_ok(dsv4_lines_next(lines, &line, &err));
            if (!line.text)
                break;
            char number[32];
            snprintf(number, sizeof number, "%zu%c", line.number, line.too_long ? '!' : ':');
            assert_int_equal(line.text[line.size], '\0');
            dsv4_buffer_append_text(&got, number);
            dsv4_buffer_append(&got, line.text, line.size);
            dsv4_buffer_append_text(&got, "|");
        }
        assert_int_equal(got.size, size);
        assert_memory_equal(got.data, wanted, size);
        dsv4_buffer_free(&got);
        assert_ok(dsv4_lines_rewind(lines, &err));
    }
    dsv4_lines_close(lines);
}

static void assert_refused(const char *path, const char *cause)
{
    dsv4_error err;
    dsv4_lines *lines;
    assert_fails(dsv4_lines_open(path, &lines, &err), DSV4_BAD_INPUT, cause);
    assert_non_null(strstr(err.message, path));
    assert_null(lines);
}

static void repeat(dsv4_buffer *text, char c, size_t count)
{
    assert_true(dsv4_buffer_reserve(text, count));
    memset(text->data + text->size, c, count);
    text->size += count;
}

static void ignores_what_editors_add(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        size_t size;
        const char *wanted;
        size_t wanted_size;
    } CASES[] = {
        {BYTES(""), BYTES("")},
        {BYTES(BOM "\r\n \t\n"), BYTES("")},
        {BYTES("a"), BYTES("1:a|")},
        {BYTES("a b\nc\n"), BYTES("1:a b|2:c|")},
        {BYTES(BOM "a\r\n\r\n \t\n  b \t\r\n" BOM "c\r"), BYTES("1:a|4:b|5:c|")},
        {BYTES("\n" BOM BOM "x" BOM "y\n\xef\xbb"), BYTES("2:x" BOM "y|3:\xef\xbb|")},
        {BYTES("{\"a\":\r1}\n{}\n"), BYTES("1:{\"a\":\r1}|2:{}|")},
        {BYTES("{\"a\0\"}\n\0x\n"), BYTES("1:{\"a\0\"}|2:\0x|")},
        {BYTES("\xff\xfe{\0\xe9\0}\0\r\0\n\0\xff\xfex\0"), BYTES("1:{\u00e9}|2:x|")},
        {BYTES("\xfe\xff\0\n\xd8\x3d\xde\x00"), BYTES("2:\U0001f600|")},
        {BYTES("\xff\xfe"), BYTES("")},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        put_file("in", CASES[i].text, CASES[i].size);
        assert_lines("in", CASES[i].wanted, CASES[i].wanted_size);
    }
    assert_lines("/dev/null", BYTES(""));
}

static void a_block_may_end_anywhere(void **state)
{
    (void)state;
    static const char TAIL[] = "x\r\n" BOM "yz\r\n\nw";
    for (size_t before = 0; before < sizeof TAIL; before++) {
        dsv4_buffer text = {0};
        repeat(&text, ' ', BLOCK - before);
        dsv4_buffer_append_text(&text, TAIL);
        put_file("in", text.data, text.size);
        assert_lines("in", BYTES("1:x|2:yz|4:w|"));
        dsv4_buffer_free(&text);
    }
}

static void converts_utf16_across_blocks(void **state)
{
    (void)state;
    dsv4_buffer text = {0}, wanted = {0};
    dsv4_buffer_append(&text, BYTES("\xff\xfe"));
    dsv4_buffer_append_text(&wanted, "1:");
    /* After the mark, a surrogate pair straddles the first block's end. */
    for (size_t i = 0; i < BLOCK / 2; i++) {
        dsv4_buffer_append(&text, BYTES("\x3d\xd8\x00\xde"));
        dsv4_buffer_append_text(&wanted, "\U0001f600");
    }
    for (size_t i = 0; i < BLOCK; i++) { /* and these grow the most */
        dsv4_buffer_append(&text, BYTES("\xac\x20"));
        dsv4_buffer_append_text(&wanted, "\u20ac");
    }
    dsv4_buffer_append_text(&wanted, "|");
    put_file("in", text.data, text.size);
    assert_lines("in", wanted.data, wanted.size);
    dsv4_buffer_free(&text);
    dsv4_buffer_free(&wanted);
}

static void the_limit_is_on_the_trimmed_line(void **state)
{
    (void)state;
    dsv4_buffer text = {0}, wanted = {0};
    dsv4_buffer_append_text(&text, BOM " ");
    repeat(&text, 'a', DSV4_MAX_LINE_BYTES);
    dsv4_buffer_append_text(&text, " \r\n");
    repeat(&text, 'b', DSV4_MAX_LINE_BYTES + 1);
    dsv4_buffer_append_text(&text, "\nc");
    put_file("in", text.data, text.size);
    dsv4_buffer_append_text(&wanted, "1:");
    repeat(&wanted, 'a', DSV4_MAX_LINE_BYTES);
    dsv4_buffer_append_text(&wanted, "|2!");
    repeat(&wanted, 'b', DSV4_LONG_LINE_START_BYTES);
    dsv4_buffer_append_text(&wanted, "|3:c|");
    assert_lines("in", wanted.data, wanted.size);
    dsv4_buffer_free(&text);
    dsv4_buffer_free(&wanted);
}

static void a_long_line_is_not_held(void **state)
{
    (void)state;
    const size_t size = (size_t)8 * DSV4_MAX_LINE_BYTES;
    put_text("in", "{\"prompt\": ");
    assert_int_equal(truncate("in", (off_t)size), 0);
    dsv4_error err;
    dsv4_lines *lines;
    dsv4_line line;
    allocated_bytes = 0;
    assert_ok(dsv4_lines_open("in", &lines, &err));
    assert_ok(dsv4_lines_next(lines, &line, &err));
    assert_true(line.too_long);
    assert_in_range(allocated_bytes, 1, size / 2); /* the sum of every step of its growth */
    dsv4_lines_close(lines);
}

static void reads_a_pipe_twice(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    const pid_t writer = fork();
    if (writer == 0) {
        const int descriptor = open("pipe", O_WRONLY);
        for (size_t i = 0; i < BLOCK / 2; i++)
            dsv4_write_all(descriptor, BYTES("  \r\n"));
        _exit(!dsv4_write_all(descriptor, BYTES("a\nb")));
    }
    setenv("TMPDIR", ".", true);
    assert_lines("pipe", BYTES("32769:a|32770:b|"));
    unsetenv("TMPDIR");
    assert_int_equal(waitpid(writer, NULL, 0), writer);
    assert_folder_holds("pipe ");
}

static void reads_standard_input_from_where_it_is(void **state)
{
    (void)state;
    put_text("in", "skipped\na\n");
    assert_non_null(freopen("in", "r", stdin));
    assert_int_equal(lseek(STDIN_FILENO, 8, SEEK_SET), 8);
    assert_lines("-", BYTES("1:a|"));

    dsv4_error err;
    dsv4_lines *lines;
    assert_non_null(freopen("/dev/zero", "r", stdin));
    assert_fails(dsv4_lines_open("-", &lines, &err), DSV4_BAD_INPUT, "standard input holds binary");
}

static void a_copy_that_cannot_be_made_says_why(void **state)
{
    (void)state;
    dsv4_error err;
    dsv4_lines *lines;
    put_file("in", BYTES("\xff\xfex\0y\0z\0"));
    limit_file_size(2);
    const dsv4_status status = dsv4_lines_open("in", &lines, &err);
    limit_file_size(RLIM_INFINITY);
    assert_fails(status, DSV4_FAILED, "File too large; set TMPDIR");

    int copy;
    dsv4_stream endless = {.descriptor = open("/dev/zero", O_RDONLY), .name = "zeros"};
    assert_ok(dsv4_stream_fill(&endless, &err));
    assert_fails(dsv4_spool(&endless, 1000000, &copy, &err), DSV4_BAD_INPUT,
                 "zeros has not ended after 1.0 MB");
    close(endless.descriptor);
}

static void refuses_what_is_not_lines(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        size_t size;
        const char *cause;
    } CASES[] = {
        {BYTES("\x1f\x8b\x08\0"), "gunzip"},
        {BYTES("\x28\xb5\x2f\xfd"), "unzstd"},
        {BYTES("\xfd\x37zXZ\0"), "unxz"},
        {BYTES("BZh91AY&SY"), "bunzip2"},
        {BYTES("PK\x03\x04"), "zip archive"},
        {BYTES("PAR1\x15"), "Parquet"},
        {BYTES("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
        {BYTES("{\0}\0\n\0"), "UTF-16 without a byte order mark"},
        {BYTES("\0\n\0{\0}"), "UTF-16 without a byte order mark"},
        {BYTES("\xff\xfe\0\0{\0\0\0"), "UTF-32"},
        {BYTES("\xff\xfe{\0}"), "damaged UTF-16"},
        {BYTES("\xff\xfe\x3d\xd8{\0"), "damaged UTF-16"},
        {BYTES("GGUF\3\0\0\0"), "binary"},
        {BYTES("{}\r{}\r"), "CR alone"},
        {BYTES("{}\r{}\n"), "CR alone"},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        put_file("in.jsonl", CASES[i].text, CASES[i].size);
        assert_refused("in.jsonl", CASES[i].cause);
    }
    assert_int_equal(mkdir("inputs", 0700), 0);
    assert_refused("inputs", "is a folder");
    assert_refused("absent", "No such file");
    assert_refused("/dev/zero", "endless");
    assert_refused("/dev/urandom", "endless");
}

static void notices_a_change(void **state)
{
    (void)state;
    static const char *const BEFORE[] = {"a\nb\n", "\xff\xfe\xac\x20"};
    for (size_t i = 0; i < 2 * DSV4_COUNT(BEFORE); i++) {
        const bool grows = i % 2;
        struct timespec times[] = {{1000, 0}, {1000, 0}};
        put_text("in", BEFORE[i / 2]);
        assert_int_equal(utimensat(AT_FDCWD, "in", times, 0), 0);
        dsv4_error err;
        dsv4_lines *lines;
        dsv4_line line;
        assert_ok(dsv4_lines_open("in", &lines, &err));
        assert_ok(dsv4_lines_next(lines, &line, &err));
        put_text("in", grows ? "a\nb\nc\n" : "a\nc\n");
        times[1].tv_sec += !grows;
        assert_int_equal(utimensat(AT_FDCWD, "in", times, 0), 0);
        assert_fails(dsv4_lines_next(lines, &line, &err), DSV4_BAD_INPUT, "in changed");
        assert_null(line.text);
        assert_fails(dsv4_lines_rewind(lines, &err), DSV4_BAD_INPUT, "in changed");
        dsv4_lines_close(lines);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(ignores_what_editors_add),
        scratch_test(a_block_may_end_anywhere),
        scratch_test(converts_utf16_across_blocks),
        scratch_test(the_limit_is_on_the_trimmed_line),
        scratch_test(a_long_line_is_not_held),
        scratch_test(reads_a_pipe_twice),
        scratch_test(reads_standard_input_from_where_it_is),
        scratch_test(a_copy_that_cannot_be_made_says_why),
        scratch_test(refuses_what_is_not_lines),
        scratch_test(notices_a_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
