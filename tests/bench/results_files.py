"""Makes up the files of `dsv4-rank bench --h5`, as docs/formats.md describes them."""

import h5py


def store(group, tree):
    for key, value in tree.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, dict):
            store(group.create_group(key), value)
        elif isinstance(value, list):
            group[key] = value
        elif value is not None:
            group.attrs[key] = value


def save(path, tree):
    with h5py.File(path, "w") as file:
        store(file, tree)
    return path


def result(rate, prompt=0, gen=0, depth=0, **keys):
    """A test, which `run` completes."""
    name = "+".join([f"pp{prompt}"] * bool(prompt) + [f"tg{gen}"] * bool(gen))
    return {
        "test": name + (f" @ d{depth}" if depth else ""),
        **{"n_prompt": prompt, "n_gen": gen, "n_depth": depth, "n_parallel": 1},
        **{"n_ubatch": 512, "n_batch": 2048, "all_logits": 0, "n_threads": 8, "backends": "CPU"},
        **{"avg_ts": float(rate), "stddev_ts": 0.0, "transport": "mpi", "sample_on": "all"},
        **keys,
    }


def rank(index, host):
    return {
        **{"host": host, "system": "Linux 6.1", "processor": "AMD EPYC 9654", "kernels": "avx512"},
        **{"threads": 8, "first_layer": 2 * index, "layers": 2, "memory": 64 << 30},
        **{"bandwidth": 80e9, "bandwidth_alone": 95e9},
        "build": {"version": "0.1.0", "commit": "abc1234", "compiler": "gcc 12.2"},
        "environment": {"OMPI_COMM_WORLD_RANK": str(index), "SLURM_JOB_ID": "4711"},
    }


def run(ranks, tests, label="sweep", model="flash", host="node{}", **keys):
    times = {"rank_compute_ns": 6e8, "rank_transfer_ns": 1e8, "rank_wait_ns": 3e8}
    shared = {"n_ranks": ranks, **{key: [time] * ranks for key, time in times.items()}}
    link = {"transport": "mpi", "latency_ns": 1850, "bandwidth": 11.5e9}
    return {
        **{"format": "dsv4-bench", "format_version": 1, "dsv4_version": "0.1.0", "label": label},
        **{"started": "2026-05-04T10:00:00Z", "command": "bench -r 5", "planned_tests": len(tests)},
        "model": {
            **{"name": model, "type": "deepseek4 MXFP4", "synthetic": 0, "bytes": 156 * 10**9},
            **{"parameters": 284 * 10**9, "layers": 43, "experts": 256},
        },
        "ranks": [rank(index, host.format(index)) for index in range(ranks)],
        "links": [{"from": r, "to": r + 1, **link} for r in range(ranks - 1)] or None,
        "tests": [{**shared, **test} for test in tests] or None,
        **keys,
    }
