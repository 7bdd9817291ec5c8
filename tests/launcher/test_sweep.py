"""dsv4 sweep on one host."""

import shlex
import signal

import h5py
import pytest
from harness import fake_gpus, finish, wait_for_line

BRIEF = ["-p", 8, "-n", 2, "-r", 1, "-t", 1]


@pytest.fixture
def start(dsv4, build_dir, tmp_path):
    return lambda *args, **options: dsv4.launch(
        [build_dir / "dsv4", "sweep", *args], cwd=tmp_path, **options
    )


def test_it_measures_what_is_missing_and_reports(start, tmp_path):
    first = finish(start("--ranks", 2, "--dir", "my runs/", *BRIEF)).succeeded()
    second = finish(start(*BRIEF, "--ranks=1-2", "--dir", "my runs")).succeeded()
    assert "2 ranks, already measured" in second.stderr and "rank 1 on" not in second.stderr
    assert "rank 1 on" in first.stderr
    for ranks in (1, 2):
        with h5py.File(tmp_path / "my runs" / f"ranks-{ranks}.h5") as file:
            assert (len(file["ranks"]), file.attrs["label"]) == (ranks, "my runs")
    assert "2 runs in 1 series" in (tmp_path / "my runs" / "report.html").read_text()

    before = (tmp_path / "my runs" / "ranks-2.h5").read_bytes()
    for flags in (["-d", 4], ["--mca", "btl", "self,tcp"]):
        other = finish(start("--ranks", 2, "--dir", "my runs", *BRIEF, *flags))
        assert "results of other flags" in other.error()
    finish(start("--ranks", 1, "--dir", "my runs", *BRIEF)).succeeded()
    assert "2 runs in 1 series" in (tmp_path / "my runs" / "report.html").read_text()
    assert (tmp_path / "my runs" / "ranks-2.h5").read_bytes() == before


@fake_gpus
@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ([], [6, 4, 2, 1]),
        (["--synthetic", "v4-flash"], [7, 4, 2, 1]),
        (["--ranks", "3,1,3"], [3, 1]),
    ],
)
def test_the_numbers_of_ranks(start, tmp_path, flags, counts):
    env = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6"}
    lines = finish(start("--dry-run", *flags, env=env)).succeeded().stdout.splitlines()
    commands = [shlex.split(line) for line in lines]
    assert [int(words[words.index("-np") + 1]) for words in commands] == counts
    assert not (tmp_path / "sweep").exists()


def test_the_folder_is_made_with_its_parents(start, tmp_path):
    finish(start("--ranks", 1, "--dir", tmp_path / "a" / "b", *BRIEF)).succeeded()
    assert (tmp_path / "a" / "b" / "report.html").exists()


def test_a_signal_leaves_a_report_of_what_there_is(start, tmp_path):
    job = start("--ranks", "1,2", "-p", 1, "-n", 16000, "-r", 100, "-t", 1)
    wait_for_line(job, "test 2 of 2")
    job.send_signal(signal.SIGUSR1)
    outcome = finish(job)
    assert outcome.status == 75 and "run it again" in outcome.stderr
    assert sorted(path.name for path in (tmp_path / "sweep").iterdir()) == [
        "ranks-2.h5",
        "report.html",
    ]


def test_a_run_that_was_cut_short_goes_last_and_keeps_its_results(start, tmp_path):
    flags = ["-p", 1, "-n", 16000, "-r", 100, "-t", 1]

    def stop_in_second_test():
        job = start("--ranks", 2, *flags)
        wait_for_line(job, "test 2 of 2")
        job.send_signal(signal.SIGUSR1)
        assert finish(job).status == 75

    stop_in_second_test()
    with h5py.File(tmp_path / "sweep" / "ranks-2.h5", "r+") as file:
        file.attrs["planned_tests"] = 3
        file.copy("tests/0", "tests/1")
    stop_in_second_test()
    with h5py.File(tmp_path / "sweep" / "ranks-2.h5") as file:
        assert len(file["tests"]) == 2
    lines = finish(start("--ranks", "1-3", "--dry-run", *flags)).succeeded().stdout.splitlines()
    assert [line.split()[-1] for line in lines] == [
        f"sweep/ranks-{name}" for name in ("3.h5", "1.h5", "2.h5.new")
    ]


def test_a_signal_counts_even_if_its_run_ends_well(dsv4, reporter):
    (reporter.parent / "dsv4-rank").write_text(
        "#!/bin/sh\ntrap 'exit 0' USR1\necho 'dsv4: at work' >&2\n"
        "while :; do sleep 0.1 & wait; done"
    )
    job = dsv4.launch([reporter, "sweep", "--ranks", "1,2", "--dir", reporter.parent / "out"])
    wait_for_line(job, "at work")
    wait_for_line(job, "at work")
    job.send_signal(signal.SIGUSR1)
    outcome = finish(job)
    assert outcome.status == 75 and "sweep: 1 rank" not in outcome.stderr


@pytest.mark.cases(quick=1)
@pytest.mark.parametrize(("status", "ends_with"), [(2, 0), (1, 1)])
def test_it_goes_on_past_a_run_that_does_not_fit_or_fails(dsv4, reporter, status, ends_with):
    rank = reporter.parent / "dsv4-rank"
    refusal = f"echo 'dsv4: error: planted' >&2; exit {status}"
    real = shlex.quote(str(dsv4.program))
    rank.write_text(
        f'#!/bin/sh\n[ "$OMPI_COMM_WORLD_SIZE" = 2 ] && {{ {refusal}; }}\nexec {real} "$@"'
    )
    folder = reporter.parent / "out"
    outcome = finish(dsv4.launch([reporter, "sweep", "--ranks", "1-3", "--dir", folder, *BRIEF]))
    assert outcome.status == ends_with and "without the run of 2 ranks" in outcome.stderr
    assert "2 runs in 1 series" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ranks 0", "--ranks takes numbers"),
        ("-np 2", "--ranks LIST"),
        ("--split 3,3", "for a single run"),
        ("--dir=", "--dir needs"),
        ("--dir /dev/null/b", "cannot create the folder"),
        ("--ranks 1 --nonsense", "--nonsense"),
    ],
)
def test_bad_flags(start, flags, message):
    assert message in finish(start(*flags.split())).error()
