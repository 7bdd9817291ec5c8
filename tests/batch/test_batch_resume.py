"""Stops, kills and full disks, and what may not be resumed."""

import contextlib
import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import h5py
import pytest
from batch_support import Batch, body_of, chat, count_in_log, mixed_requests, wait_until
from harness import TINY, Ranks, finish, rank_process

LONG = chat("Tell me a story.", max_tokens=600, ignore_eos=True, temperature=2, mirostat=2)
LONG |= {"logprobs": True, "stop": "never said", "reasoning_budget": 400}
FEW = [{"prompt": [5, 6, i], "max_tokens": 3} for i in range(4)]


def unbroken(build_dir, folder, requests):
    batch = Batch(Ranks(build_dir, folder)).write(requests)
    batch.afresh("--h5", batch.h5)
    return batch


@pytest.fixture(scope="module")
def whole(build_dir, tmp_path_factory):
    return unbroken(build_dir, tmp_path_factory.mktemp("whole"), mixed_requests(40))


def kill(job):
    ranks = subprocess.run(["pgrep", "-P", str(job.pid)], capture_output=True).stdout.split()
    for pid in map(int, ranks or [job.pid]):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    finish(job)


def kill_repeatedly(batch, whole, kills):
    """Half of the kills come while the job starts, or stops after a signal."""
    shutil.copy(whole.input, batch.input)
    generator, total = random.Random(kills), whole.written()
    for number in range(kills):
        flags = ["--parallel", generator.randint(1, 9), "--h5", batch.h5]
        job = batch.start(*flags, ranks=generator.randint(1, 3))
        if number % 4 == 1:
            time.sleep(generator.uniform(0, 0.5))
        else:
            goal = total * (number + 1) // (2 * kills)
            wait_until(lambda goal=goal: batch.written() >= goal, job)
            if number % 4 == 3:
                job.send_signal(signal.SIGUSR1)
            time.sleep(generator.uniform(0, 0.02))
        kill(job)
        assert whole.output.read_bytes().startswith(batch.output.read_bytes())
        if batch.h5.exists():
            with h5py.File(batch.h5) as file:
                assert len(file["choices/tokens"][:]) == len(file["choices/logprobs"][:])
    assert 0 < batch.written() < total
    batch.run("--h5", batch.h5, ranks=2).succeeded()
    assert batch.output.read_bytes() == whole.output.read_bytes()
    assert batch.h5.read_bytes() == whole.h5.read_bytes()


def test_a_few_kills_change_no_byte(batch, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    kill_repeatedly(batch, unbroken(build_dir, folder, mixed_requests(120)), 4)


@pytest.mark.release
def test_twenty_kills_change_no_byte(batch, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    kill_repeatedly(batch, unbroken(build_dir, folder, mixed_requests(1000)), 20)


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize("rank", [0, 1, 2])
def test_usr1_on_any_rank_loses_no_token(batch, rank):
    """The long reply holds back the lines of those that finish after it."""
    batch.write([FEW[0], LONG, *mixed_requests(6)])
    expected = batch.afresh("--spec-type", "none")
    tokens = count_in_log(batch.outcome.stderr, "tokens, [0-9.]+ tokens/s")

    batch.output.unlink()
    job = batch.start("--spec-type", "none", ranks=3)
    wait_until(batch.written, job)
    os.kill(rank_process(job, rank), signal.SIGUSR1)
    stopped = finish(job)
    assert stopped.status == 75 and "stopped by a signal with 1 of 8 lines" in stopped.stderr
    assert len(batch.resume.read_text().splitlines()) > 2

    resumed = batch.run("--parallel", 2, ranks=1 + rank % 2).succeeded()
    assert batch.output.read_bytes() == expected
    counts = [count_in_log(run.stderr, "tokens, [0-9.]+ tokens/s") for run in (stopped, resumed)]
    assert sum(counts) == tokens


def test_a_failure_saves_the_replies(batch):
    job = batch.write([FEW[0], LONG | {"max_tokens": 16000}, *[FEW[1]] * 20000]).start()
    wait_until(batch.written, job)
    os.utime(batch.input, (0, 0))
    assert "in.jsonl" in finish(job).error()
    assert count_in_log(batch.run("--deadline", 0).stderr, "saved replies") > 1


@pytest.mark.slow
def test_a_long_reply_is_saved_from_time_to_time(batch):
    job = batch.write([LONG | {"max_tokens": 16000, "n": 100}]).start("--parallel", 1)
    wait_until(lambda: batch.resume.exists() and batch.resume.read_text().count("\n") > 1, job)
    kill(job)
    assert count_in_log(batch.run("--deadline", 0).stderr, "saved replies") > 0


def test_a_deadline_stops_the_job_and_damaged_replies_are_computed_again(batch):
    endless = LONG | {"max_tokens": 16000}
    outcome = batch.write([endless, endless]).run("--deadline", "0s")
    assert outcome.status == 75 and "stopped by the deadline" in outcome.stderr
    while len(batch.resume.read_text().splitlines()) < 3:
        assert batch.run(env={"SLURM_JOB_END_TIME": str(int(time.time()) + 3)}).status == 75
    header, first, second = batch.resume.read_text().splitlines(keepends=True)
    assert batch.run("--deadline", 0, "--parallel", 1).status == 75
    assert batch.resume.read_text() == header + first + second

    senseless = re.sub(r"0x\S+", "nan", first.split(" ", 1)[1], count=1)
    checksum = hashlib.sha256(senseless.encode()).hexdigest()[:16]
    for damaged in [first.replace(" 0x", " 0x1", 1), f"{checksum} {senseless}"]:
        batch.resume.write_text(header + damaged + second)
        assert "1 replies in" in batch.run("--deadline", 0).stderr
        assert batch.resume.read_text() == header + second


@pytest.mark.parametrize("tail", [b"", b'{"id": "batch_re', b"\0" * 100 + b'null}\n{"id"'])
def test_only_what_is_missing_is_done(batch, whole, tail):
    shutil.copy(whole.input, batch.input)
    shutil.copy(whole.resume, batch.resume)
    lines = whole.output.read_bytes().splitlines(keepends=True)
    batch.output.write_bytes(b"".join(lines[:33]) + tail)
    assert "this run: 7 requests" in batch.run().succeeded().stderr
    assert "this run: 0 requests" in batch.run().succeeded().stderr
    assert batch.output.read_bytes() == whole.output.read_bytes()


def test_h5_can_be_added_afterwards(batch, whole):
    shutil.copy(whole.input, batch.input)
    batch.afresh()
    assert "lacks 40 requests" in batch.run("--h5", batch.h5).succeeded().stderr
    assert "this run: 0 requests" in batch.run("--h5", batch.h5).succeeded().stderr
    assert batch.output.read_bytes() == whole.output.read_bytes()
    assert batch.h5.read_bytes() == whole.h5.read_bytes()


def test_a_full_disk_is_named_and_the_job_goes_on_once_there_is_room(batch, whole, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", disk]).returncode != 0:
        pytest.skip("mount namespaces cannot be made here")
    script = """disk=$1; shift
        mount -t tmpfs -o size=40k none "$disk"
        "$@" -o "$disk/out" --h5 "$disk/h5"; echo "status $?"
        mount -o remount,size=9m "$disk"
        "$@" -o "$disk/out" --h5 "$disk/h5" && cp "$disk/out" "$disk/h5" "$disk/.."
    """
    job = [batch.ranks.program, "batch", "-i", whole.input, "--parallel", 4]
    outcome = finish(batch.ranks.launch(["unshare", "-rm", "sh", "-c", script, "sh", disk, *job]))
    assert outcome.stdout == "status 1\n"
    assert f"cannot write {disk}" in outcome.error(0) and "No space left" in outcome.error(0)
    assert outcome.stderr.count(" 0 of them done") == 1
    assert (tmp_path / "out").read_bytes() == whole.output.read_bytes()
    assert (tmp_path / "h5").read_bytes() == whole.h5.read_bytes()


def test_a_second_job_on_the_same_output_is_refused(batch):
    first = batch.write([FEW[0], LONG | {"max_tokens": 16000}]).start()
    wait_until(batch.written, first)
    second = batch.run()
    first.send_signal(signal.SIGUSR1)
    assert "another job is writing" in second.error() and finish(first).status == 75


def test_a_stopped_and_resumed_batch_leaks_nothing(batch, leak_check):
    flags = ["--h5", batch.h5, "--spec-type", "ngram-simple"]
    job = batch.write([FEW[0], LONG, *mixed_requests(12), "{"]).start(*flags, env=leak_check)
    wait_until(batch.written, job)
    job.send_signal(signal.SIGUSR1)
    assert finish(job).status == 75
    batch.run(*flags, ranks=2, env=leak_check).succeeded()


def change_weight(batch, model):
    shard = sorted(model.glob("*.safetensors"))[3]
    data = bytearray(shard.read_bytes())
    data[-1] ^= 1
    shard.chmod(0o644)
    shard.write_bytes(data)


def rewrite(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda batch, _: rewrite(batch.input, "[5, 6, 3]", "[5, 6, 4]"), [], "another input"),
        (change_weight, [], "another model"),
        (None, ["--temp", 0.5], "--temp was 2.0, and is now 0.5"),
        (None, ["--stop", "a"], "--reverse-prompt was not given"),
        (None, ["-c", 99], "--ctx-size was"),
        (None, ["--shard", "0/2"], "--shard was"),
        (None, ["--reasoning", "off"], "--reasoning was"),
        (None, ["--precision", "f32"], "--allow-mixed"),
        (None, ["--backend", "ref"], "--allow-mixed"),
        (lambda batch, _: batch.resume.unlink(), [], "there is no"),
        (lambda batch, _: rewrite(batch.resume, "2.0", "3.0"), [], "is damaged"),
        (lambda batch, _: rewrite(batch.output, "batch_req_", "batch_req_0"), [], "line 1 of"),
    ],
)
def test_a_changed_job_is_refused_and_nothing_is_touched(batch, change, flags, words):
    model = shutil.copytree(TINY, batch.ranks.scratch / "model")
    usual = ["-m", model, "-c", 64, "--temp", 2] if change is change_weight else ["--temp", 2]
    batch.output.write_bytes(batch.write(FEW).afresh(*usual)[:-20])
    if change:
        change(batch, model)
    files = {path: path.read_bytes() for path in batch.ranks.scratch.glob("out.*")}
    assert words in batch.run(*usual, *flags).error()
    assert files == {path: path.read_bytes() for path in batch.ranks.scratch.glob("out.*")}


def test_a_copy_of_the_model_and_mixed_arithmetic_can_go_on(batch, tiny_copy):
    batch.output.write_bytes(batch.write(FEW).afresh("-m", TINY, "-c", 64)[:-20])
    outcome = batch.run("-m", tiny_copy, "-c", 64, "--precision", "f32", "--allow-mixed")
    assert "will differ from an unbroken run's" in outcome.succeeded().stderr
    assert all(body_of(json.loads(line)) for line in batch.output.read_text().splitlines())
    job = json.loads(batch.resume.read_text().split(" ", 1)[1])["job"]
    assert batch.written() == len(FEW) and len(job["arithmetic"]) == 2
