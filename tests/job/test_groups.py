"""Groups of ranks, which replicas and tensor shards are built on."""

from harness import Ranks


def test_the_groups_of_a_grid(build_dir, tmp_path):
    Ranks(build_dir / "tests" / "unit" / "check_groups", tmp_path).run(ranks=8).succeeded()
