"""dsv4 report draws what the files say, whatever is in them."""

import math
import re
import subprocess
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import h5py
import numpy as np
import pytest
from harness import finish
from results_files import result, run, save


class PageParser(HTMLParser):
    """Insists that every element is closed, and in order."""

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag in ("meta", "br"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


class Reporter:
    def __init__(self, build_dir, folder):
        self.program, self.folder, self.output = build_dir / "dsv4", folder, folder / "out.html"

    def command(self, *args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return finish(subprocess.Popen([self.program, "report", *args], cwd=self.folder, **pipes))

    def page(self, *paths):
        self.command(*paths, "-o", self.output).succeeded()
        parser = PageParser()
        parser.feed(self.output.read_text(encoding="utf-8"))
        return parser.tree.close()

    def __call__(self, *runs):
        return self.page(*(save(self.folder / f"{i}.h5", tree) for i, tree in enumerate(runs)))


@pytest.fixture
def report(build_dir, tmp_path):
    return Reporter(build_dir, tmp_path)


@pytest.fixture
def results(tmp_path):
    return save(tmp_path / "a.h5", prompt_run(2, 100))


def prompt_run(ranks, rate, **keys):
    return run(ranks, [result(rate, prompt=512)], **keys)


def text(element):
    return "".join(element.itertext()).strip()


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def having(element, name):
    return [inner for inner in element.iter() if name in inner.get("class", "").split()]


def rows(element):
    return [[text(cell) for cell in row] for row in element.findall(".//tbody/tr")]


def series_names(page):
    return [text(name) for name in page.findall(".//article/h3")]


def percent(element, name):
    return float(element.get(name).removesuffix("%"))


def read_axis(chart, axis, scale=float):
    """Turns a position into a value as a reader would, by the first label and the last."""
    labels = having(chart, axis)
    values = [scale(float(re.sub("[,%]", "", text(tick)).replace("K", "e3"))) for tick in labels]
    start, end = percent(labels[0], axis), percent(labels[-1], axis)
    return lambda at: values[0] + (at - start) / (end - start) * (values[-1] - values[0])


def plotted(chart, axis, scale=float):
    value_at = read_axis(chart, axis, scale)
    return [value_at(percent(point, axis)) for point in having(chart, "point")]


def near(values):
    return pytest.approx(list(values), rel=2e-3, abs=1e-3)


def test_throughput_and_its_deviation_are_where_the_axes_say(report):
    spread = run(3, [result(140, prompt=512, stddev_ts=20.0)])
    chart = section(report(prompt_run(8, 300), prompt_run(2, 100), spread), "throughput")
    assert plotted(chart, "x", math.log) == near(map(math.log, [2, 3, 8]))
    assert plotted(chart, "y") == near([100, 140, 300])
    (stroke,) = having(chart, "spread")
    assert [read_axis(chart, "y")(percent(stroke, end)) for end in ("y1", "y2")] == near([120, 160])
    assert rows(chart) == [["pp512", "100", "140 ± 20", "300"]]


def test_rates_far_apart_get_a_logarithmic_axis(report):
    page = report(prompt_run(1, 0.3), prompt_run(2, 7), prompt_run(4, 4321))
    chart = section(page, "throughput")
    assert "log scale" in text(chart)
    assert plotted(chart, "y", math.log) == near(map(math.log, [0.3, 7, 4321]))


def test_efficiency_starts_from_the_smallest_run_that_has_the_test(report):
    def both(ranks, prompt, decode):
        return run(ranks, [result(prompt, prompt=512), result(decode, gen=128)])

    page = report(
        both(8, 300, 9), prompt_run(2, 100), both(4, 220, 10), prompt_run(1, 5, label="x")
    )
    efficiency = section(page, "efficiency")
    assert rows(efficiency) == [
        ["pp512", "sweep", "–", "100% 1.00×", "110% 2.20×", "75% 3.00×"],
        ["tg128", "sweep", "–", "–", "100% 1.00×", "45% 0.900×"],
    ]
    prompt, decode = efficiency.iter("figure")
    assert plotted(prompt, "y") == near([100, 110, 75])
    assert "one sequence" in text(decode) and "one sequence" not in text(prompt)
    assert not having(page, "caveat")


def test_depth_charts_the_largest_whole_run_and_tabulates_all(report):
    def deep(ranks, rates):
        return run(ranks, [result(rate, gen=8, depth=depth) for depth, rate in rates.items()])

    page = report(deep(1, {0: 9, 100: 8, 512: 7}), deep(2, {512: 4, 0: 6, 100: 5}), deep(4, {0: 3}))
    depth = section(page, "depth")
    assert plotted(depth, "x") == near([0, 100, 512])
    assert plotted(depth, "y") == near([6, 5, 4])
    assert rows(depth) == [
        ["sweep on 1 rank", "9.00", "8.00", "7.00"],
        ["sweep on 2 ranks", "6.00", "5.00", "4.00"],
        ["sweep on 4 ranks", "3.00", "–", "–"],
    ]


def test_series_stand_side_by_side_at_their_fastest(report):
    page = report(prompt_run(1, 2000), prompt_run(2, 1500), prompt_run(4, 500, label="slow"))
    bars = having(page, "bar")
    assert [text(bar) for bar in bars] == ["sweep on 1 rank 2,000", "slow on 4 ranks 500"]
    assert [percent(bar.find(".//rect"), "width") for bar in bars] == [100, 25]


def test_each_ranks_time_is_stacked_and_tabulated(report):
    times = {
        "rank_compute_ns": [15e8, 5e8],
        "rank_transfer_ns": [1e8, 0],
        "rank_wait_ns": [4e8, 15e8],
    }
    test = result(64, gen=128, rank_bandwidth_share=[0.8, 0.05], **times)
    ranks = section(report(run(2, [test], host="n{}.example.org")), "ranks")
    bars = [
        [(percent(r, "x"), percent(r, "width")) for r in g.iter("rect")] for g in ranks.iter("g")
    ]
    assert bars == [[(0, 75), (75, 5), (80, 20)], [(0, 25), (25, 0), (25, 75)]]
    assert [text(label) for label in having(ranks, "y")] == ["n0", "0", "n1", "1"]
    assert rows(ranks) == [
        ["tg128", "0", "n0.example.org", "1.50 s", "100 ms", "400 ms", "80%"],
        ["tg128", "1", "n1.example.org", "500 ms", "0 ns", "1.50 s", "5.0%"],
    ]


def test_one_run_has_latencies_links_environment_and_hints(report):
    prompt = result(1234.4, prompt=512, stddev_ts=0.2, ttft_p50_ns=414e6, ttft_p99_ns=999.9e6)
    decode = result(20, gen=128, itl_p50_ns=5e7, itl_p99_ns=615e5, bandwidth_share=0.87)
    tree = run(2, [prompt, decode])
    tree["ranks"][1]["environment"] = {"OMPI_COMM_WORLD_RANK": "1"}
    page = report(tree)
    assert rows(section(page, "latency")) == [
        ["pp512", "2", "1,234.4 ± 0.2", "414 ms", "1.00 s", "–", "–", "–"],
        ["tg128", "2", "20.0", "–", "–", "50.0 ms", "61.5 ms", "87%"],
    ]
    machines = rows(section(page, "machines"))
    assert ["0 node0", "1 node1", "mpi", "1.85 µs", "11.5 GB/s"] in machines
    assert ["Rank 0", "commit", "abc1234"] in machines
    assert [row[1:] for row in machines if row[0] == "Rank 1"] == [
        ["OMPI_COMM_WORLD_RANK", "1"],
        ["SLURM_JOB_ID", "not set"],
    ]
    shown = [part.get("id") for part in page.iter("section")]
    assert shown == ["speed", "latency", "ranks", "machines"]
    assert [link.get("href") for link in page.iter("a")] == [f"#{name}" for name in shown]
    sweep, depths = map(text, having(page, "hint"))
    assert "dsv4 sweep" in sweep and "-d 0," in depths


def test_a_long_latency_table_is_abridged_and_then_given_whole(report):
    tests = [result(10, prompt=length) for length in range(1, 14)]
    abridged, whole = section(report(run(1, tests), run(2, tests)), "latency").iter("table")
    assert [row[1] for row in rows(abridged)] == ["2"] * 13
    assert [row[1] for row in rows(whole)] == ["1", "2"] * 13


def test_files_form_series(report):
    on_gpu = run(2, [result(1, prompt=512, backends="CUDA")], label="")
    page = report(
        *(prompt_run(ranks, 1) for ranks in (1, 2, 1, 4, 2)),
        prompt_run(8, 1, model="/models/pro/"),
        prompt_run(1, 1, label=""),
        on_gpu,
    )
    ranks = [text(card.findall(".//dd")[-2]) for card in page.iter("article")]
    assert list(zip(series_names(page), ranks, strict=True)) == [
        ("sweep, flash, 0.h5", "1, 2, 4"),
        ("sweep, flash, 2.h5", "1, 2"),
        ("sweep, pro/", "8"),
        ("flash (CPU)", "1"),
        ("flash (CUDA)", "2"),
    ]
    assert series_names(report.page("0.h5", "0.h5")) == ["sweep #1", "sweep #2"]


@pytest.mark.parametrize(
    ("folders", "series"),
    [({"a": [4, 8], "b": [1, 2, 4]}, ["4, 8", "1, 2, 4"]), ({"a": [1], "b": [2]}, ["1, 2"])],
)
def test_sweeps_in_two_folders_stay_apart(report, tmp_path, folders, series):
    paths = []
    for name, counts in folders.items():
        (tmp_path / name).mkdir()
        paths += [save(tmp_path / name / f"{n}.h5", prompt_run(n, 1)) for n in counts]
    assert [
        text(card.findall(".//dd")[-2]) for card in report.page(*paths).iter("article")
    ] == series


def test_tests_of_one_name_are_told_apart(report):
    def titles(*runs):
        return [text(title) for title in section(report(*runs), "speed").iter("figcaption")]

    plain, small = result(1, prompt=8), result(1, prompt=8, n_ubatch=4)
    others = [result(1, prompt=8, n_parallel=4), result(1, prompt=8, all_logits=1), plain]
    assert titles(run(1, [plain, *others])) == [
        "pp8",
        "pp8, 4 sequences",
        "pp8, all logits",
        "pp8 (2)",
    ]
    assert titles(run(1, [plain, small])) == ["pp8, ubatch 512", "pp8, ubatch 4"]
    assert titles(run(1, [plain]), run(1, [small])) == ["pp8"]


def test_the_text_names_the_tests_that_were_run_and_no_others(report):
    def tests(rate):
        return [result(rate, prompt=24), result(rate, gen=3), result(rate, gen=3, depth=40)]

    page = report(run(1, tests(10)), run(2, tests(20)))
    prose = " ".join(map(text, page.iter("p")))
    assert "Tests: pp24; tg3; tg3 @ d40." in prose
    assert set(re.findall(r"\b(?:pp|tg|d)\d+", prose)) == {"pp24", "tg3", "d40"}


def test_what_bears_on_the_figures_is_marked(report):
    cut_short = run(2, [result(1, prompt=512, n_threads=4)], planned_tests=3)
    synthetic = prompt_run(1, 1, label="made up")
    synthetic["model"]["synthetic"] = True
    page = report(prompt_run(1, 1), cut_short, synthetic)
    badges = [[text(badge) for badge in having(card, "badge")] for card in page.iter("article")]
    assert badges == [["incomplete"], ["synthetic"]]
    assert "1.h5 is incomplete: sweep on 2 ranks finished 1 of 3 tests" in text(page)
    threads = "Threads per rank differ within sweep: 8 on 1 rank, 4 on 2 ranks"
    assert threads in text(section(page, "efficiency"))


@pytest.mark.parametrize("key", ["n_cpu_moe", "n_paged_layers"])
def test_a_baseline_that_did_not_fit_in_memory_is_marked(report, key):
    runs = (run(ranks, [result(1, prompt=512, **{key: n})]) for ranks, n in [(1, 20), (2, 0)])
    assert "sweep: 20 on 1 rank, 0 on 2 ranks" in text(section(report(*runs), "efficiency"))


def replaced(tree, change):
    if isinstance(tree, dict):
        kept = ("format", "format_version")
        return {key: v if key in kept else replaced(v, change) for key, v in tree.items()}
    return [replaced(item, change) for item in tree] if isinstance(tree, list) else change(tree)


def sweep():
    def tests(rate):
        return [result(rate, gen=8, depth=d, stddev_ts=1.0, bandwidth_share=0.5) for d in (0, 64)]

    return [run(1, tests(10)), run(2, tests(20)), run(2, tests(30), planned_tests=9)]


def test_strings_stay_text_and_the_page_loads_nothing(report):
    nasty = "</title><script>'\"&lt;%s"

    def marked(value):
        return f"{nasty}\x01\u202e{value}" if isinstance(value, str) else value

    def structure(page):
        return [(element.tag, sorted(element.attrib)) for element in page.iter()]

    plain = report(*sweep())
    page = report(*(replaced(tree, marked) for tree in sweep()))
    assert structure(page) == structure(plain)
    for value in ("sweep", "flash", "node1", "bench -r 5", "4711"):
        assert f"{nasty}\u2401\ufffd{value}" in text(section(page, "machines"))
    assert not re.search(r"<script|<link|src=|url\(|@import|href=\"[^#]", report.output.read_text())


def test_long_names_are_shortened_but_whole_once(report):
    label = "start" + "é" * 100_000 + "end"
    page = report(prompt_run(1, 1, label=label), prompt_run(1, 1))
    assert text(page).count(label) == 1
    assert text(having(page, "bar")[0].find(".//bdi")) == f"start{'é' * 18}…{'é' * 21}end"


def test_a_file_name_need_not_be_utf8(report, results):
    renamed = results.rename(results.with_name("a\udcff<.h5"))
    assert "a\ufffd<.h5" in text(report.page(renamed))


@pytest.mark.parametrize("odd", [None, "text", -1, 0, 1e-300, 1e-8, 1e18, 1e300, [1, 2], {"a": 1}])
def test_any_key_may_be_missing_or_odd(report, odd):
    whole = sweep()[1]
    test_keys = [key for key in whole["tests"][0] if key != "test"]
    one_key_each = [{**whole["tests"][i % 2], key: odd} for i, key in enumerate(test_keys)]
    scalar = odd if isinstance(odd, int | float) else 1
    page = report(
        sweep()[0],
        {**whole, "tests": one_key_each},
        {**whole, **dict.fromkeys(["model", "ranks", "links", "tests", "label"], odd)},
        {**whole, "tests": [dict.fromkeys(whole["tests"][0], odd)] * 2},
        replaced(whole, lambda value: scalar if isinstance(value, int | float) else odd),
    )
    assert ["1", "10.0 ± 1.0"] in [row[2:4] for row in rows(section(page, "latency"))]
    assert not re.search(r"\b(nan|inf|null)\b", report.output.read_text())
    lengths = [v for element in page.iter() for v in element.attrib.values() if v and v[-1] == "%"]
    assert all(0 <= float(length[:-1]) <= 100.02 for length in lengths)


def test_a_run_that_finished_no_test_still_gets_a_page(report):
    page = report(run(2, [], planned_tests=2))
    assert "finished 0 of 2 tests" in text(page) and "No file holds a finished test" in text(page)


def test_edits_with_h5py_are_read(report, tmp_path):
    path = save(tmp_path / "a.h5", run(1, [result(1, prompt=length) for length in range(1, 13)]))
    with h5py.File(path, "r+") as file:
        file.attrs["label"] = np.bytes_("fixed")
        file["tests/0"].attrs["avg_ts"] = np.float32(2.5)
        del file["tests/1"]
    page = report.page(path)
    table = rows(section(page, "latency"))
    assert series_names(page) == ["fixed"] and table[0][2] == "2.50"
    assert [row[0] for row in table] == [f"pp{length}" for length in (1, *range(3, 13))]


def test_the_same_files_give_the_same_bytes(report, tmp_path):
    report(*sweep())
    paths = [tmp_path / "0.h5", "./1.h5", "2.h5"]
    report.command("--output=again.html", "--", *paths).succeeded()
    assert (tmp_path / "again.html").read_bytes() == report.output.read_bytes()


def attribute(name, value, **options):
    return lambda file: file.attrs.create(name, value, **options)


def member(make):
    return lambda file: file.__setitem__("x", make(file))


def dataset(*args, **options):
    return lambda file: file.create_dataset("x", *args, **options)


def doubling_links(file):
    for level in range(12):
        inner = file.create_group(f"level{level}")
        for name in "abcdefgh" if level else "":
            inner[name] = file[f"level{level - 1}"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (attribute("format", "dsv4-logits"), "it is a dsv4-logits file, not a dsv4-bench file"),
        (attribute("format", 3), "it is HDF5, but not a dsv4-bench file"),
        (attribute("format_version", 2), "it has version 2"),
        (attribute("format_version", "1"), "format_version is missing, or not"),
        (attribute("x", ["a", "b"]), "/x is an attribute that does not hold exactly one"),
        (attribute("x", h5py.Empty("f")), "/x is an attribute that does not hold exactly one"),
        (attribute("x", 1j), "/x is neither a string nor a number"),
        (attribute("x", math.nan), "/x holds a number that is not finite"),
        (attribute("x", np.bytes_(b"\xff")), "/x is not UTF-8"),
        (member(lambda file: h5py.SoftLink("/x")), "/x is a soft link"),
        (member(lambda file: h5py.ExternalLink("b.h5", "/")), "/x is a link to another file"),
        (member(lambda file: file["/"]), "is nested too deeply"),
        (member(lambda file: np.dtype("f")), "/x is neither a group nor a dataset"),
        (dataset((2, 2), "f"), "/x is a dataset, but not a list of numbers"),
        (dataset(data=["a"]), "/x is a dataset, but not a list of numbers"),
        (dataset((1 << 50,), "f", chunks=(8,)), "/x makes the file too large"),
        (dataset((1,), "f", chunks=(1 << 28,), maxshape=(None,)), "/x makes the file too large"),
        (dataset((1,), "f", external=[("b", 0, 4)]), "/x keeps its values in another file"),
        (doubling_links, "makes the file too large"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(report, results, edit, cause):
    with h5py.File(results, "r+") as file:
        edit(file)
    message = report.command("a.h5", "-o", report.output).error()
    assert "cannot read a.h5: " in message and cause in message
    assert not report.output.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o out.html", "no results files"),
        ("a.h5", "-o is missing"),
        ("a.h5 -o", "-o needs a value"),
        ("a.h5 --ouput x", "did you mean --output"),
        ("a.h5 -o .", "not a regular file"),
        ("a.h5 -o ./a.h5", "would overwrite the input a.h5"),
        ("a.h5 -o link", "would overwrite the input a.h5"),
        ("-o a.h5 b.h5", "is named like a results file"),
    ],
)
def test_bad_arguments_leave_the_results_alone(report, results, arguments, cause):
    before = results.read_bytes()
    results.with_name("link").symlink_to(results)
    assert cause in report.command(*arguments.split()).error()
    assert results.read_bytes() == before
