"""generate under a constraint, and the drafts that one forces."""

import json

from harness import ROOT
from random_schemas import assert_matches, closed

SUM = ["-p", "What is 47 + 38?"]
SCHEMA = closed(answer={"type": "integer", "minimum": 80, "maximum": 89})


def test_reasoning_stays_free_and_the_answer_matches(dsv4, tmp_path):
    free = dsv4.generate(*SUM)
    reply = dsv4.generate(*SUM, "-j", json.dumps(SCHEMA))
    assert (reply["reasoning"], reply["finish_reason"]) == (free["reasoning"], "stop")
    assert_matches(reply["text"], SCHEMA)

    # The drafts go on past </think> with the free answer.
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA, indent=2), encoding="utf-16")
    script = ["--spec-script", dsv4.token_file(free["tokens"]), "--spec-draft-n-min", 15]
    flags = [*SUM, "-jf", tmp_path / "schema.json"]
    assert dsv4.generate(*flags, *script, ranks=3) == reply and dsv4.counts["accepted"] > 20
    assert dsv4.generate(*flags, "--sample-on", "last", ranks=2) == reply


def test_forced_text_takes_few_rounds(dsv4, tmp_path):
    body = json.loads((ROOT / "demo" / "calculator.json").read_text()) | {"thinking": False}
    (tmp_path / "body.json").write_text(json.dumps(body))
    flags = ["--messages", tmp_path / "body.json"]
    reply = dsv4.generate(*flags, "--spec-type", "none")
    assert dsv4.counts["drafted"] is None
    # A script of one token is a drafter that never drafts.
    assert dsv4.generate(*flags, "--spec-script", dsv4.token_file([0]), ranks=2) == reply
    assert dsv4.counts["accepted"] == dsv4.counts["drafted"] >= len(reply["tokens"]) / 4


def test_bad_flags(dsv4, tmp_path):
    assert (
        "-j takes a schema, and -jf a file: invalid JSON" in dsv4.run(*SUM, "-j", "a.json").error()
    )
    assert "either -j or -jf" in dsv4.run(*SUM, "-j", "{}", "-jf", "a.json").error()
    flags = ["-m", ROOT / "tests" / "data" / "v4-tiny", "--tokens", dsv4.token_file([5])]
    assert "needs a model with a tokenizer" in dsv4.run(*flags, "-j", "{}").error()
