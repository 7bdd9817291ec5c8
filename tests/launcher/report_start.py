"""Stands in for dsv4-rank, and prints how it was started."""

import json
import os
import sys

SHOWN = ("CUDA_", "NCCL_", "TEST_", "OMPI_MCA_test")
SHOWN += ("SLURM_CPUS_ON_NODE", "SLURM_JOB_END_TIME", "SLURM_PMIX_FENCE")

report = {
    "rank": int(os.environ.get("PMIX_RANK", os.environ.get("PMI_RANK", 0))),
    "host": os.uname().nodename,
    "by": "mpirun" if "OMPI_COMM_WORLD_SIZE" in os.environ else "srun",
    "args": sys.argv[1:],
    "cpus": sorted(os.sched_getaffinity(0)),
    "input": sys.stdin.read(),
    "env": {name: value for name, value in os.environ.items() if name.startswith(SHOWN)},
}
os.write(1, json.dumps(report).encode() + b"\n")
