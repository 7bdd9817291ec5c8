"""How logits are judged. A NaN fails every check."""

import numpy as np

FLOAT32_PATHS = {
    "ref": ["--backend", "ref"],
    "cpu": ["--backend", "cpu", "--precision", "f32"],
}
EXACT = ["--cache-rounding", "off"]


def row_errors(logits, wanted):
    assert logits.shape == wanted.shape
    assert np.isfinite(logits).all() and np.isfinite(wanted).all()
    return np.abs(logits - wanted).max(axis=1)


def assert_close(logits, wanted):
    errors = row_errors(logits, wanted)
    print(f"largest error {errors.max():.2g}")
    assert errors.max() <= 1e-4, f"first wrong at position {np.argmax(errors > 1e-4)}"


def assert_roughly_close(logits, wanted):
    """For the fast path, whose rounding flips a choice of expert or entry at some positions."""
    median = np.median(row_errors(logits, wanted))
    print(f"median error {median:.2g}")
    assert median <= 0.15
