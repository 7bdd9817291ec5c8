#include "rank/sample/heap.h"

static void sift_down(dsv4_candidates heap, size_t at)
{
    const dsv4_candidate moving = heap.at[at];
    for (size_t child; (child = 2 * at + 1) < heap.count; at = child) {
        child += child + 1 < heap.count && dsv4_precedes(heap.at[child + 1], heap.at[child]);
        if (!dsv4_precedes(heap.at[child], moving))
            break;
        heap.at[at] = heap.at[child];
    }
    heap.at[at] = moving;
}

dsv4_candidates dsv4_heap_make(dsv4_candidates list)
{
    for (size_t i = list.count / 2; i-- > 0;)
        sift_down(list, i);
    return list;
}

dsv4_candidate dsv4_heap_take(dsv4_candidates *heap)
{
    const dsv4_candidate first = heap->at[0];
    heap->at[0] = heap->at[--heap->count];
    sift_down(*heap, 0);
    return heap->at[heap->count] = first;
}

dsv4_candidates dsv4_first_reversed(dsv4_candidates list, size_t count)
{
    dsv4_candidates heap = dsv4_heap_make(list);
    for (size_t i = 0; i < count && heap.count > 0; i++)
        dsv4_heap_take(&heap);
    return dsv4_heap_taken(list, heap);
}

dsv4_candidates dsv4_first_sorted(dsv4_candidates list, size_t count)
{
    list = dsv4_first_reversed(list, count);
    for (size_t i = 0; i < list.count / 2; i++) {
        const dsv4_candidate swapped = list.at[i];
        list.at[i] = list.at[list.count - 1 - i];
        list.at[list.count - 1 - i] = swapped;
    }
    return list;
}
