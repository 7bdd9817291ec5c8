"""A real Slurm on the two hosts, with its own configuration, key and sockets."""

import shutil
import subprocess

from harness import wait_for
from namespaces import NAMES, Unavailable

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
NodeName=n1 CPUs=4 Gres=gpu:2
NodeName=n2 CPUs=4 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
# As the manual starts dsv4-rank without the launcher.
PLAIN_SRUN = ["env", "SLURM_PMIX_FENCE=tree", "srun", "--mpi=pmix"]


class Slurm:
    def __init__(self, hosts):
        self.hosts = hosts
        self.env = {**hosts.env, "SLURM_CONF": str(hosts.folder / "slurm.conf")}

    def start(self):
        """The daemons run inside the hosts, and end with them."""
        for program in ("munged", "slurmctld", "slurmd", "sbatch"):
            if not shutil.which(program, path=self.env["PATH"]):
                raise Unavailable(f"{program} is not installed")
        folder = self.hosts.folder
        for name in ("state", *NAMES):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")

        folder.chmod(0o755)
        self.call("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self.call("munged", f"--socket={folder}/munge.sock", *files)
        self.call("slurmctld")
        for name in NAMES:
            self.call("slurmd", host=name)
        wait_for(lambda: self.call("sinfo", "-ho", "%D %T") == "2 idle", "the nodes")

    def call(self, *command, host="n1"):
        done = subprocess.run(
            self.hosts.on(host, *command),
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def launch(self, *command, **options):
        return self.hosts.launch(*command, env=self.env, **options)

    def wait_until_idle(self):
        wait_for(lambda: not self.call("squeue", "--noheader"), "the queue to empty")

    def job(self, job):
        """What scontrol knows of a job."""
        words = self.call("scontrol", "--oneliner", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)
