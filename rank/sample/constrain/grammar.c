#include "rank/sample/constrain/grammar.h"

#include <stdlib.h>
#include <string.h>

dsv4_grammar *dsv4_grammar_copy(const void *bytes, size_t size)
{
    dsv4_grammar *grammar = malloc(size);
    if (!grammar)
        return NULL;
    memcpy(grammar, bytes, size);
    atomic_init(&grammar->references, 1);
    return grammar;
}

dsv4_grammar *dsv4_grammar_retain(dsv4_grammar *grammar)
{
    if (grammar)
        atomic_fetch_add(&grammar->references, 1);
    return grammar;
}

void dsv4_grammar_release(dsv4_grammar *grammar)
{
    if (grammar && atomic_fetch_sub(&grammar->references, 1) == 1)
        free(grammar);
}

void dsv4_grammar_write(const dsv4_grammar *grammar, void *bytes)
{
    const size_t first = offsetof(dsv4_grammar, size);
    memset(bytes, 0, first);
    memcpy((char *)bytes + first, (const char *)grammar + first, grammar->size - first);
}
