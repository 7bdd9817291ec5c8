/* How every function reports failure: a status to branch on and a sentence for the user. */
#ifndef DSV4_BASE_ERROR_H
#define DSV4_BASE_ERROR_H

/* The values are the programs' exit statuses. */
typedef enum {
    DSV4_OK = 0,
    DSV4_FAILED = 1,    /* the machine, a peer or the arithmetic let us down */
    DSV4_BAD_INPUT = 2, /* the user can mend it: flags, prompts, model files */
    DSV4_STOPPED = 75,  /* ended early, in good order */
} dsv4_status;

/* For the few causes that a caller must tell apart. */
typedef enum {
    DSV4_NO_CODE,
    DSV4_CONTEXT_OVERFLOW,
    DSV4_OTHER_ARITHMETIC,
    DSV4_UNKNOWN_RESPONSE,
} dsv4_error_code;

typedef struct {
    char message[1024]; /* the cause, then the remedy if there is one; no final newline */
    dsv4_error_code code;
    unsigned quoted_bytes; /* at the message's end: the user's own text, which a log leaves out */
} dsv4_error;

#define DSV4_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Also clears the other fields. */
void dsv4_error_set(dsv4_error *err, const char *format, ...) DSV4_PRINTF(2);

/* Puts "<context>: " before the message already there. */
void dsv4_error_prefix(dsv4_error *err, const char *format, ...) DSV4_PRINTF(2);

/* Adds to the end of the message already there. */
void dsv4_error_append(dsv4_error *err, const char *format, ...) DSV4_PRINTF(2);

/* Macros, so that static analysis sees which status comes back. */
#define DSV4_FAIL(err, ...) (dsv4_error_set(err, __VA_ARGS__), (dsv4_status)DSV4_FAILED)
#define DSV4_REFUSE(err, ...) (dsv4_error_set(err, __VA_ARGS__), (dsv4_status)DSV4_BAD_INPUT)
#define DSV4_REFUSE_AS(err, why, ...) \
    (dsv4_error_set(err, __VA_ARGS__), (err)->code = (why), (dsv4_status)DSV4_BAD_INPUT)
#define DSV4_NO_MEMORY(err) DSV4_FAIL(err, "out of memory")

/* Passes a failure upward. Only for functions that hold nothing they must release. */
#define DSV4_TRY(call)                     \
    do {                                   \
        const dsv4_status tried_ = (call); \
        if (tried_ != DSV4_OK)             \
            return tried_;                 \
    } while (0)

#endif
