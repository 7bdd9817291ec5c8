"""Runs `dsv4 plan` as a user would."""

import json
import subprocess

from harness import Outcome

DOES_NOT_FIT = 1


class Planner:
    def __init__(self, build_dir):
        self.program = build_dir / "dsv4"

    def run(self, *args):
        command = [str(word) for word in (self.program, "plan", *args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    def __call__(self, *args):
        """The JSON plan, whether or not the model fits."""
        outcome = self.run("--json", *args)
        assert outcome.stdout, outcome.stderr
        plan = json.loads(outcome.stdout)
        assert outcome.status == (0 if plan["fits"] else DOES_NOT_FIT), outcome.stderr
        return plan

    def same_from_config(self, folder, *args):
        """The plan from the headers, once the config alone has given the same."""
        headers, config = (self("-m", path, *args) for path in (folder, folder / "config.json"))
        assert headers["model"].pop("sizes_from") == "headers"
        assert config["model"].pop("sizes_from") == "config"
        assert headers == config
        return headers


def gpus(*sizes):
    return ["--gpus", ",".join(f"{size}B" for size in sizes)]


def column(plan, key):
    return [rank[key] for rank in plan["ranks"]]
