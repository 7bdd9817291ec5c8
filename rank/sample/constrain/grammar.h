/* A compiled constraint: one block without pointers, which never changes. So threads share it, and
 * it travels to the other ranks as it is.
 *
 * A *node* is a set of values, given as a union of *alternatives* of one type each. Every
 * alternative has a value, so whatever the matcher allows can be finished. */
#ifndef DSV4_RANK_SAMPLE_CONSTRAIN_GRAMMAR_H
#define DSV4_RANK_SAMPLE_CONSTRAIN_GRAMMAR_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DSV4_MAX_GRAMMAR_BYTES = 8 << 20, DSV4_MAX_ALTERNATIVES_OF_NODE = 1024 };

/* Each automaton that follows a text can cost a walk of the vocabulary for a token. */
enum { DSV4_MAX_STRING_AUTOMATA = 32, DSV4_MAX_KEY_AUTOMATA = 128 };

/* UTF-8 has neither byte. The first stands for the DSML token, the second for other added ones. */
enum { DSV4_MARKUP_BYTE = 0xff, DSV4_CONTROL_BYTE = 0xfe };

enum { DSV4_LAST_CODE = 0x10ffff, DSV4_FIRST_SURROGATE = 0xd800, DSV4_LAST_SURROGATE = 0xdfff };

#define DSV4_UNLIMITED UINT32_MAX

typedef uint32_t dsv4_offset; /* in bytes, from the grammar's start; 0 is none */

typedef struct {
    dsv4_offset at;
    uint32_t count;
} dsv4_list;

typedef struct {
    uint32_t least, most;
} dsv4_range;

/* ---- strings ---- */

/* The code points from `first` up to the next one's. */
typedef struct {
    uint32_t first, class_id;
} dsv4_class_run;

static inline size_t dsv4_run_of(const dsv4_class_run *runs, size_t count, uint32_t code)
{
    size_t run = 0;
    for (; count > 1; count -= count / 2)
        if (runs[run + count / 2].first <= code)
            run += count / 2;
    return run;
}

/* A DFA over classes of code points. From state 0, and only from it, nothing is accepted. */
enum { DSV4_DEAD_STATE, DSV4_START_STATE };

typedef struct {
    uint64_t digest[2]; /* of its tables, by which masks are cached */
    uint32_t states, classes;
    dsv4_list runs;   /* dsv4_class_run */
    dsv4_offset next; /* uint16_t [states][classes] */
    dsv4_offset
        labels; /* uint32_t [states]; 0 if it does not accept. For a key, its value's node */
    uint16_t ascii_classes[128];
} dsv4_dfa;

/* Lists of these are sorted by their text. */
typedef struct {
    dsv4_list text;   /* UTF-8 */
    dsv4_offset node; /* of a property's value, or of a tool's arguments */
    /* A required property comes after so many of the others. An optional one has DSV4_UNLIMITED. */
    uint32_t rank;
} dsv4_word;

/* ---- numbers ---- */

/* A decimal, in units of 10^-18. */
__extension__ typedef __int128 dsv4_fixed;
enum { DSV4_FIXED_DECIMALS = 18, DSV4_FIXED_DIGITS = 20, DSV4_MAX_DIGITS = 308 };
#define DSV4_FIXED_ONE ((dsv4_fixed)1000000000000000000)
#define DSV4_FIXED_LIMIT (100 * DSV4_FIXED_ONE * DSV4_FIXED_ONE - 1)

/* The magnitudes of the numbers of one sign. */
typedef struct {
    dsv4_fixed low, high; /* multiples of the step; low > high if there are none */
    double least, most;   /* for a number with an exponent */
    uint32_t most_digits; /* before the point. Beyond DSV4_FIXED_DIGITS, all such are within */
} dsv4_magnitudes;

typedef struct {
    dsv4_magnitudes by_sign[2]; /* positive, negative */
    dsv4_fixed step;            /* or 0 */
    bool is_integer;
} dsv4_numbers;

/* ---- nodes ---- */

typedef enum {
    DSV4_LITERALS = 1, /* `words` are the spellings of null, booleans and numbers */
    DSV4_NUMBERS = 2,  /* `detail` is a dsv4_numbers */
    DSV4_WORDS = 4,    /* strings, one of `words` */
    DSV4_STRINGS = 8,  /* all strings of `size` characters, or those that `dfa` accepts */
    DSV4_ARRAYS = 16,  /* `words` are the offsets of the first items' nodes; `rest` the others' */
    DSV4_OBJECTS = 32, /* `words` are properties. Other keys have the node `rest`, or `dfa`'s */
} dsv4_alternative_kind;

typedef struct {
    dsv4_alternative_kind kind;
    dsv4_offset node; /* that it belongs to */
    dsv4_range size;  /* in characters, items or properties */
    dsv4_list words;
    /* With a string's DFA, `detail` is uint32_t [size.least + 1][states]: at [k][s], the length of
     * the shortest text of at least k characters that leads from s to acceptance. */
    dsv4_offset dfa, detail, rest;
    uint32_t required; /* of the properties */
    uint32_t farthest; /* the greatest length in `detail` */
} dsv4_alternative;

typedef struct {
    uint32_t count;
    dsv4_alternative alternatives[];
} dsv4_node;

/* ---- a reply ---- */

/* The fixed texts of a block of tool calls. A name ends with its closing quote. */
typedef enum {
    DSV4_OPEN_BLOCK,
    DSV4_OPEN_CALL,
    DSV4_AFTER_CALL_NAME,
    DSV4_OPEN_PARAMETER,
    DSV4_OPEN_STRING,
    DSV4_OPEN_JSON,
    DSV4_CLOSE_PARAMETER,
    DSV4_CLOSE_CALL,
    DSV4_CLOSE_EMPTY_CALL,
    DSV4_CLOSE_BLOCK,
    DSV4_MARKUP_TEXTS,
} dsv4_markup_text;

typedef enum {
    DSV4_ANSWER_FREE,
    DSV4_ANSWER_JSON,
    DSV4_ANSWER_TEXT, /* a string without quotes or escapes */
    DSV4_ANSWER_CALLS,
} dsv4_answer_kind;

typedef struct {
    alignas(dsv4_fixed) atomic_uint references;
    uint32_t size; /* in bytes, with all that follows */
    dsv4_answer_kind answer_kind;
    dsv4_offset answer; /* a node */
    dsv4_offset tools;  /* a node of words; with it, calls may take the place of an answer */
    bool makes_one_call;
    dsv4_list markup[DSV4_MARKUP_TEXTS];
    dsv4_list begun; /* the start of the answer, which the prompt ends with */
    uint32_t alternatives, most_properties; /* which bound a matcher's memory */
} dsv4_grammar;

static inline const void *dsv4_grammar_at(const dsv4_grammar *grammar, dsv4_offset offset)
{
    return (const char *)grammar + offset;
}

/* Of the bytes of another, which need not be aligned. NULL without memory. */
dsv4_grammar *dsv4_grammar_copy(const void *bytes, size_t size);

/* These take NULL. The last release frees it. */
dsv4_grammar *dsv4_grammar_retain(dsv4_grammar *grammar);
void dsv4_grammar_release(dsv4_grammar *grammar);

/* Writes it without its count of references, which other threads may be changing. */
void dsv4_grammar_write(const dsv4_grammar *grammar, void *bytes);

#endif
