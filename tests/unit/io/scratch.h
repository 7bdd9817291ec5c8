/* Tests that each run in an empty working folder of their own. */
#ifndef DSV4_TESTS_IO_SCRATCH_H
#define DSV4_TESTS_IO_SCRATCH_H

#include <sys/resource.h>

#include "base/buffer.h"
#include "tests/unit/unit.h"

int enter_scratch(void **state);
int leave_scratch(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

void put_file(const char *path, const void *bytes, size_t size);
void put_text(const char *path, const char *text);
dsv4_buffer get_file(const char *path); /* the caller frees it */
void assert_file_holds(const char *path, const void *bytes, size_t size);

/* `names` is sorted, with a space after each. */
void assert_folder_holds(const char *names);

/* Stands in for a full disk: writes beyond `bytes` fail with EFBIG. RLIM_INFINITY ends it. */
void limit_file_size(rlim_t bytes);

#endif
