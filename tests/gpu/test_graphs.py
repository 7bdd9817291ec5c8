"""A step of a size that has been seen is one replayed graph. A prefix has seen the head."""

import pytest
from harness import TINY, TINY_V41

# The tiny model's layers have ratios 0, 0, 4, 128, 4 and 128.
LAUNCHES_PER_LAYER, INDEXER_LAUNCHES, HEAD_LAUNCHES = 10, 2, 2


def bench(flags, model=TINY):
    return ["bench", "-m", model, "-r", 1, "--no-warmup", *flags.split()]


@pytest.mark.slow
def test_decoding_through_groups_and_pages_records_once(counted):
    """From position 250 to 262, groups of 4 and of 128 close and a page begins."""
    (counts,) = counted(*bench("-p 0 -d 250 -n 12"))
    assert (counts["graphs"], counts["replays"]) == (2, 11 + 12)  # the layers, and the head
    assert counts["leaked"] == 0

    embedding, end = 1, 1
    layers = 6 * LAUNCHES_PER_LAYER + 2 * INDEXER_LAUNCHES + end
    assert counts["graph_nodes"] == embedding + layers + HEAD_LAUNCHES


def test_v41_has_a_graph_for_each_span_between_engram_layers(counted):
    """From position 46 to 52, pairs close and candidates begin to leave entries out."""
    (counts,) = counted(*bench("-p 0 -d 46 -n 6", TINY_V41))
    assert (counts["graphs"], counts["replays"]) == (3 + 1, 3 * 5 + 6)

    embedding, keys, engram, end = 1, 2, 2, 1
    layers = 12 * LAUNCHES_PER_LAYER + 5 * INDEXER_LAUNCHES + 3 * keys + 2 * engram + 3 * end
    assert counts["graph_nodes"] == embedding + layers + HEAD_LAUNCHES


@pytest.mark.slow
def test_each_batch_size_is_recorded_once_whatever_comes_between(counted):
    (counts,) = counted(*bench("-p 0 -n 3 --parallel 3,4,3,1 -d 0,1"))
    assert counts["graphs"] == 2 * 3


@pytest.mark.slow
def test_graphs_can_be_turned_off(counted):
    ranks = counted(*bench("-p 0 -n 3 --no-cuda-graphs"), ranks=2)
    assert [(counts["graphs"], counts["leaked"]) for counts in ranks] == [(0, 0), (0, 0)]


def test_kernels_overlap_from_sm_90_on(counted):
    def overlapped(architecture):
        (counts,) = counted(*bench("-p 0 -n 2"), env={"DSV4_EMU_ARCHITECTURE": architecture})
        return counts["overlapped"], counts["graph_nodes"]

    (none, nodes), (some, same_nodes) = overlapped("89"), overlapped("90")
    assert none == 0 and some > nodes == same_nodes
