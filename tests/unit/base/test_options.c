#include "base/options.h"
#include "base/util.h"
#include "tests/unit/unit.h"

typedef struct {
    bool json;
    const char *prompt;
    int64_t chunk, context;
    double top_p;
    int precision;
} flags;

static const dsv4_option OPTIONS[] = {
    {"--json", NULL, "", DSV4_OPTION_SWITCH, offsetof(flags, json)},
    {"-p, --prompt", "TEXT", "", DSV4_OPTION_TEXT, offsetof(flags, prompt)},
    {"-ub, --ubatch-size", "N", "", DSV4_OPTION_INTEGER, offsetof(flags, chunk), -1, 99},
    {"-c", "N", "", DSV4_OPTION_TOKENS, offsetof(flags, context), 0, INT32_MAX},
    {"--top-p", "P", "", DSV4_OPTION_REAL, offsetof(flags, top_p), 0, 1},
    {"--precision", "fast|f32", "", DSV4_OPTION_CHOICE, offsetof(flags, precision)},
    {0},
};

static dsv4_status parse(flags *out, char *const *args, dsv4_error *err)
{
    int count = 0;
    while (args[count])
        count++;
    return dsv4_options_parse(&(dsv4_option_group){NULL, OPTIONS, out}, 1, count, args, err);
}

static void values_follow_a_flag_or_an_equals_sign(void **state)
{
    (void)state;
    flags f = {0};
    dsv4_error err;
    char *args[] = {"-p",          "--x=1", "-ub",           "7",  "--top-p=0.5", "--json",
                    "--precision", "f32",   "--ubatch-size", "-1", NULL};
    assert_ok(parse(&f, args, &err));
    assert_string_equal(f.prompt, "--x=1");
    assert_true(f.json && f.chunk == -1 && f.top_p == 0.5 && f.precision == 1);
}

static void tokens_take_the_suffixes_of_vllm(void **state)
{
    (void)state;
    static const struct {
        char *text;
        int64_t tokens;
    } CASES[] = {{"77", 77}, {"32k", 32000}, {"32K", 32768}, {"1m", 1000000}, {"1M", 1048576}};
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        flags f = {0};
        dsv4_error err;
        assert_ok(parse(&f, (char *[]){"-c", CASES[i].text, NULL}, &err));
        assert_int_equal(f.context, CASES[i].tokens);
    }
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const struct {
        char *args[3];
        const char *message;
    } CASES[] = {
        {{"--promt"}, "did you mean --prompt?"},
        {{"--top_p"}, "did you mean --top-p?"},
        {{"-json"}, "did you mean --json?"},
        {{"--banana"}, "--help lists"},
        {{"-p"}, "-p needs a value"},
        {{"--json=1"}, "takes no value"},
        {{"-ub", "100"}, "from -1 to 99, not '100'"},
        {{"-ub", "1.5"}, "whole number"},
        {{"-ub", ""}, "whole number"},
        {{"-ub", "0k"}, "whole number"},
        {{"-c", "K"}, "whole number"},
        {{"-c", "25.6k"}, "may end in k or m"},
        {{"-c", "auto"}, "leave the flag out"},
        {{"-c", "2048M"}, "to 2147483647, not '2048M'"},
        {{"-c", "17592186044416M"}, "to 2147483647"},
        {{"--top-p", "nan"}, "not 'nan'"},
        {{"--top-p", "0,9"}, "not '0,9'"},
        {{"--precision", "f3"}, "takes fast|f32"},
        {{"world"}, "unexpected argument 'world'"},
    };
    for (size_t i = 0; i < DSV4_COUNT(CASES); i++) {
        dsv4_error err;
        assert_fails(parse(&(flags){0}, CASES[i].args, &err), DSV4_BAD_INPUT, CASES[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_follow_a_flag_or_an_equals_sign),
        cmocka_unit_test(tokens_take_the_suffixes_of_vllm),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
