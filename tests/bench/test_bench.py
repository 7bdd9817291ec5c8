"""dsv4-rank bench runs the steps that it says it does, and reports them as llama-bench would."""

import csv
import json
import re
import signal
import statistics

import pytest
from harness import ROOT, TINY_V41, finish

TOY = ROOT / "demo" / "model"
LLAMA_BENCH_KEYS = [
    *("build_commit", "build_number", "cpu_info", "gpu_info", "backends"),
    *("model_filename", "model_type", "model_size", "model_n_params"),
    *("n_batch", "n_ubatch", "n_threads", "type_k", "type_v"),
    *("n_gpu_layers", "split_mode", "tensor_split"),
    *("n_prompt", "n_gen", "n_depth", "test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts"),
]


def bench(dsv4, flags, **options):
    return dsv4.run("bench", "-t", 1, "-r", 1, *flags.split(), **options)


def values(records, *keys):
    return [tuple(record[key] for key in keys) for record in records]


def profiles(outcome):
    """For each test and rank, the calls of each operation."""
    tables = outcome.succeeded().stderr.split("profile of ")[1:]
    rows = (re.findall(r"dsv4:   (\S.*?) +[\d.]+ +[\d.]+% +(\d+) ", table) for table in tables)
    return [{name: int(calls) for name, calls in table} for table in rows]


def test_json_has_llama_bench_keys_and_consistent_statistics(dsv4):
    records = bench(dsv4, "-p 8 -n 3 -pg 4,2 -r 3 --parallel 2 -o json").json()
    assert values(records, "n_prompt", "n_gen") == [(8, 0), (0, 3), (4, 2)]
    for record in records:
        assert [key for key in record if key in LLAMA_BENCH_KEYS] == LLAMA_BENCH_KEYS
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", record["test_time"])
        times, rates = record["samples_ns"], record["samples_ts"]
        tokens = 2 * (record["n_prompt"] + record["n_gen"])
        assert len(times) == 3
        assert rates == pytest.approx([1e9 * tokens / time for time in times], rel=1e-4)
        assert record["avg_ns"] == pytest.approx(statistics.mean(times), abs=1)
        assert record["stddev_ns"] == pytest.approx(statistics.stdev(times), abs=1)
        assert record["avg_ts"] == pytest.approx(statistics.mean(rates))
        assert record["stddev_ts"] == pytest.approx(statistics.stdev(rates), abs=1e-3)


def test_csv_and_jsonl_hold_the_same(dsv4, tmp_path):
    model = tmp_path / 'a,"b"'
    model.symlink_to(TOY)
    header, line = bench(dsv4, f"-m {model} -p 2 -n 0 -o csv").succeeded().stdout.splitlines()
    record = bench(dsv4, f"-m {model} -p 2 -n 0 -o jsonl").json()
    (row,) = csv.DictReader([header, line])
    assert header.split(",") == [key for key in record if not key.startswith("samples_")]
    assert header.endswith("peak_memory_bytes,n_replicas,n_shards")  # earlier columns stay in place
    assert re.fullmatch(r'("[^"]*",?)+', line)
    assert row["model_filename"] == record["model_filename"] == str(model)
    assert int(row["model_size"]) == record["model_size"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1;@a;b-c", "'=1+1;'@a;b-c"),
        pytest.param(" +1\t-2", "' +1\t'-2", marks=pytest.mark.slow),
    ],
)
def test_a_csv_cell_is_never_a_formula(dsv4, tmp_path, name, cell):
    (tmp_path / name).symlink_to(TOY)
    flags = ["-m", name, "-t", 1, "-r", 1, "-p", 2, "-n", 0, "-o", "csv"]
    (row,) = csv.DictReader(dsv4.run("bench", *flags, cwd=tmp_path).succeeded().stdout.splitlines())
    assert row["model_filename"] == cell


@pytest.mark.parametrize(
    ("flags", "ranks", "settings"),
    [("", 1, []), ("-b 8 -ub 4 --parallel 2", 2, ["ranks", "n_batch", "n_ubatch", "parallel"])],
)
def test_markdown_shows_the_settings_that_are_not_defaults(dsv4, flags, ranks, settings):
    outcome = bench(dsv4, f"-p 4 -n 2 -pg 2,1 -d 5 {flags}", ranks=ranks).succeeded()
    lines = outcome.stdout.splitlines()
    header, rule, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header == ["model", "size", "params", "backend", "threads", *settings, "test", "t/s"]
    assert all(re.fullmatch("-+:?", cell) for cell in rule)
    assert [row[-2] for row in rows] == ["pp4 @ d5", "tg2 @ d5", "pp2+tg1 @ d5"]
    assert all(re.fullmatch(r"\d+\.\d\d ± 0\.00", row[-1]) for row in rows)
    assert len({len(line) for line in lines}) == 1


@pytest.mark.parametrize(("flag", "heads"), [("", 1), ("--all-logits", 3)])
def test_steps_of_a_prompt_that_compute_logits(dsv4, flag, heads):
    outcome = bench(dsv4, f"-p 10 -n 0 -ub 4 --profile -o json {flag}")
    (calls,) = profiles(outcome)
    assert (calls["download"], outcome.json()[0]["all_logits"]) == (heads, heads > 1)


def test_lists_ranges_and_repeated_flags(dsv4):
    records = bench(dsv4, "-p 1,2-3 --n-prompt 4-9+2 -n 1-5*2 -ub 4,2 -o json").json()
    lengths = [(p, 0) for p in (1, 2, 3, 4, 6, 8)] + [(0, n) for n in (1, 2, 4)]
    expected = [(ubatch, *pair) for ubatch in (4, 2) for pair in lengths]
    assert values(records, "n_ubatch", "n_prompt", "n_gen") == expected


def test_each_depth_extends_the_one_before(dsv4):
    """Both depths end just short of a page, so that every fork needs two pages of its own."""
    outcome = bench(dsv4, "-p 3 -n 2 -d 511,0,255 --parallel 3,1 -r 2 -o json", ranks=2)
    assert [record["n_depth"] for record in outcome.json()] == [0] * 4 + [255] * 4 + [511] * 4
    assert re.findall(r"from depth (\d+) to (\d+)", outcome.stderr) == [
        ("0", "255"),
        ("255", "511"),
    ]


def test_sizes_are_those_of_the_whole_job(dsv4):
    (one,) = bench(dsv4, "-p 1 -n 0 -o json").json()
    (three,) = bench(dsv4, "-p 1 -n 0 -o json --split 1,2,3", ranks=3).json()
    assert values([one, three], "n_ranks", "tensor_split") == [(1, "6"), (3, "1/2/3")]
    assert three["peak_memory_bytes"] > 2 * one["peak_memory_bytes"] > 0

    # Two layers of ratio 4, with keys, and two of 128. Pages round each layer's part up a little.
    entry, key = 64 + 2 * 64 + 8, 64 + 4
    packed = 2 * (entry + key) / 4 + 2 * entry / 128
    assert packed <= one["cache_bytes_per_token"] == three["cache_bytes_per_token"] < packed + 1

    size = parameters = 0
    for shard in TOY.glob("*.safetensors"):
        data = shard.read_bytes()
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        header.pop("__metadata__", None)
        for tensor in header.values():
            length = tensor["data_offsets"][1] - tensor["data_offsets"][0]
            bits = {"I8": 4, "F8_E4M3": 8, "BF16": 16, "F32": 32, "I64": 64}.get(tensor["dtype"])
            size += length
            parameters += 8 * length // bits if bits else 0
    assert values([one, three], "model_size", "model_n_params") == [(size, parameters)] * 2


@pytest.mark.cases(quick=2)
@pytest.mark.parametrize(
    ("flags", "ranks", "steps", "steps_with_logits"),
    [
        ("-p 6 -n 0 -d 40", 1, 1, 1),
        ("-p 10 -n 0 -ub 4", 2, 3, 1),
        ("-p 10 -n 0 -b 5", 1, 2, 1),
        ("-p 3 -n 0 -ub 8 --parallel 4", 1, 2, 2),
        ("-p 0 -n 3 --parallel 5", 1, 3, 3),
        ("-p 0 -n 3 --parallel 5", 2, 6, 6),
        ("-p 0 -n 2 --parallel 5 -ub 2", 1, 6, 6),
    ],
)
def test_the_profile_holds_the_timed_steps_alone(dsv4, flags, ranks, steps, steps_with_logits):
    tables = profiles(bench(dsv4, f"{flags} -r 2 --profile", ranks=ranks))
    assert len(tables) == ranks
    assert tables[0]["embed"] == steps
    assert sum(table["keep"] for table in tables) == 6 * steps
    assert tables[-1]["multiply 1280x128 BF16"] == steps_with_logits


@pytest.mark.parametrize(
    ("flag", "shallow_steps"), [("", 2), ("--no-exact-tail", 0), ("--all-logits", 0)]
)
def test_tokens_before_the_exact_tail_skip_half_of_v41(dsv4, flag, shallow_steps):
    """Of 287 tokens, 187 are the tail."""
    flags = f"-p 287 -n 0 -ub 50 -r 1 --profile {flag}"
    (calls,) = profiles(dsv4.run("bench", "-m", TINY_V41, *flags.split()))
    assert calls["run_experts 96x160 FP4"] == 12 * 6 - 6 * shallow_steps


def test_a_signal_leaves_a_whole_document(dsv4):
    job = dsv4.start("bench", "-t", 1, "-p", 1, "-n", 16000, "-r", 1000, "-o", "json")
    assert any(b"test 2 of 2" in line for line in job.stderr)
    job.send_signal(signal.SIGTERM)
    outcome = finish(job)
    assert outcome.status == 75 and "after 1 of 2 tests" in outcome.stderr
    assert values(json.loads(outcome.stdout), "n_prompt", "n_gen") == [(1, 0)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-p 1,,2", "-p takes numbers"),
        ("-n 8-4", "-n takes numbers"),
        ("-d 0-8*2", "-d takes numbers"),
        ("-p 1-4+0", "-p takes numbers"),
        ("-ub 99999999999999999999", "-ub takes numbers"),
        ("--parallel 0", "--parallel takes numbers from 1"),
        ("-p 1-1000", "at most 256 values"),
        ("-pg 8", "-pg takes two"),
        ("-p 0 -n 0", "nothing to measure"),
        ("-p 0 -n 8 -d 60 -c 64", "tg8 @ d60 needs 68 tokens"),
    ],
)
def test_bad_flags(dsv4, flags, message):
    outcome = bench(dsv4, flags)
    assert message in outcome.error() and not outcome.stdout


def test_help_lists_each_flag_once(dsv4):
    text = dsv4.run("bench", "--help").succeeded().stdout
    assert re.findall(r"--ubatch-size (\w+)", text) == ["LIST"]
