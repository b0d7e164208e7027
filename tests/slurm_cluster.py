"""A real Slurm of two nodes with pretended GPUs in its own network namespace."""

import os
import shutil
import socket
import stat
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from harness import alive, kill, wait_until

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "srun", "sacct", "sacctmgr", "sdiag")
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={state}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={state}/state
SlurmdSpoolDir={state}/spool/%n
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd-%n.pid
SlurmctldLogFile={state}/slurmctld.log
SlurmdLogFile={state}/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
ReturnToService=2
MessageTimeout=3
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2
JobAcctGatherParams=OverMemoryKill
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=8 RealMemory=64000
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 Features=fast {gres[0]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 {gres[1]}
PartitionName=low Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=fragile Nodes=n1,n2 PriorityTier=1 PreemptMode=CANCEL
PartitionName=high Nodes=n1,n2 PriorityTier=10 PreemptMode=OFF
PartitionName=short Nodes=n1,n2 PriorityTier=1 MaxTime=30
# Some sites forbid arrays.
MaxArraySize=0
"""
CGROUPS, CONTROLLERS = Path("/sys/fs/cgroup"), ("memory", "freezer", "cpuset", "devices")
CGROUP_CONFIG = """\
CgroupPlugin=cgroup/v1
CgroupMountpoint={state}/cgroup
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={state}/munge.sock
AccountingStorageEnforce=associations,limits,qos
"""
DATABASE_CONFIG = """\
AuthInfo=socket={state}/munge.sock
DbdHost={host}
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={state}/slurmdbd.pid
LogFile={state}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
START_DATABASE = """
    mariadb-install-db --no-defaults --datadir={state}/db --skip-test-db
    mariadbd --no-defaults --user=root --datadir={state}/db --socket={state}/db.sock \
        --bind-address=127.0.0.1 --skip-grant-tables &
    until [ -S {state}/db.sock ]; do sleep 0.1; done
    slurmdbd -D &
    until sacctmgr -i add cluster test; do sleep 0.2; done
    sacctmgr -i add cluster far
    sacctmgr -i add account lab
    sacctmgr -i add user root account=lab
"""
START_CLUSTER = """(
    export SLURM_CONF={state}/slurm.conf
    slurmd -D -N n1 & slurmd -D -N n2 &
    while slurmctld -D; :; do
        while [ -e {state}/down ]; do sleep 0.05; done
    done
) &
"""


def missing(*more):
    """Return why the cluster cannot start here, or None."""
    for program in ("slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter", *CLIENTS, *more):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"Slurm tests need {program}"
    return "Slurm tests need root" if os.geteuid() else None


def has_cgroups():
    """Return whether cgroups of version 1 are writable. Version 2 would need systemd."""
    return all(os.access(CGROUPS / name / "tasks", os.W_OK) for name in CONTROLLERS)


def _own_cgroups(name):
    """Make new cgroups below those of this process, and return them by controller."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = {
        kind: path
        for _, kinds, path in (x.split(":", 2) for x in lines)
        for kind in kinds.split(",")
    }
    groups = {kind: CGROUPS / kind / ours[kind].lstrip("/") / name for kind in CONTROLLERS}
    for group in groups.values():
        group.mkdir()
    for file in ("cpuset.cpus", "cpuset.mems"):
        (groups["cpuset"] / file).write_text((groups["cpuset"].parent / file).read_text())
    return groups


def _enter(groups, mounts):
    """Return the commands that make Slurm take these cgroups for the machine's."""
    return "\n".join(
        f"mkdir -p {mounts}/{kind} && mount --bind {group} {mounts}/{kind} "
        f"&& echo $$ > {group}/cgroup.procs || exit"
        for kind, group in groups.items()
    )


def _removes(group):
    with suppress(OSError):  # busy, until its last process is gone
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
    return not group.exists()


def _configure(state, text, gpus):
    for name in ("state", "spool/n1", "spool/n2"):
        (state / name).mkdir(parents=True)
    with (state / "gres.conf").open("w") as gres:
        for index, node in enumerate(["n1"] * gpus[0] + ["n2"] * gpus[1]):
            os.mknod(device := state / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
            print(f"NodeName={node} Name=gpu Type=a100-80gb File={device}", file=gres)
    (state / "slurm.conf").write_text(text)
    return state / "slurm.conf"


class SlurmCluster:
    """As a context manager, it stops at the end of the block."""

    def __init__(self, accounting=False, gpus=(2, 2), far=False, cgroups=False):
        """Start the cluster. `gpus` are those of each node; `far` adds a cluster of that name."""
        # Not below pytest's folder: socket paths are short, and munge wants open parents.
        self.state = state = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        state.chmod(0o755)
        (state / "bin").mkdir()
        names = {"state": state, "host": socket.gethostname().partition(".")[0]}
        names["gres"] = [f"Gres=gpu:a100-80gb:{count}" * (count > 0) for count in gpus]
        text = CONFIG + ACCOUNTING * accounting
        self.cgroups = _own_cgroups(state.name) if cgroups else {}
        if cgroups:
            text = text.replace("/linuxproc", "/cgroup").replace("task/none", "task/cgroup")
            text = text.replace("JobAcctGatherParams=OverMemoryKill\n", "")
            (state / "cgroup.conf").write_text(CGROUP_CONFIG.format(**names))
        self.config = config = _configure(state, text.format(**names), gpus)
        if far:
            text = text.replace("ClusterName=test", "ClusterName=far\nSlurmctldPort=6820")
            text = text.replace("Port=170", "Port=171").replace("MaxTime=30", "MaxTime=20")
            text = text.replace("{state}/munge", f"{state}/munge")
            _configure(state / "far", text.format(**names | {"state": state / "far"}), gpus)
        (state / "slurmdbd.conf").write_text(DATABASE_CONFIG.format(**names))
        (state / "slurmdbd.conf").chmod(0o600)
        (state / "munge.key").write_bytes(os.urandom(128))
        (state / "munge.key").chmod(0o600)

        munge = " ".join(
            f"--{option}={state}/munge.{ending}"
            for option, ending in [("key-file", "key"), ("socket", "sock"), ("pid-file", "pid")]
        )
        script = f"""
            ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
            {_enter(self.cgroups, state / "cgroup")}
            munged --foreground --force {munge} --seed-file={state}/munge.seed &
            until [ -S {state}/munge.sock ]; do sleep 0.05; done
            {START_DATABASE.format(**names) * accounting}
            {START_CLUSTER.format(state=state)}
            {START_CLUSTER.format(state=state / "far") * far}
            wait
        """
        with (state / "daemons.log").open("w") as log:
            self.daemons = psutil.Popen(
                ["unshare", "--net", *["--mount"] * cgroups, "sh", "-c", script],
                env=os.environ | {"SLURM_CONF": str(config), "PATH": SYSTEM_PATH},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        for client in CLIENTS:
            enter = f"nsenter --net=/proc/{self.daemons.pid}/ns/net {shutil.which(client)}"
            has_own = '[ "$SLURMD_NODENAME" ] && [ "$SLURM_CONF" ]'  # as a job on `far` does
            outside_a_job = f"{has_own} || export SLURM_CONF={config}"
            (state / "bin" / client).write_text(f'#!/bin/sh\n{outside_a_job}\nexec {enter} "$@"\n')
            (state / "bin" / client).chmod(0o755)
        self.environ = {"PATH": f"{state}/bin:{os.environ['PATH']}"}
        wait_until(lambda: (state / "slurmctld.pid").exists())
        self.clusters = [(), *[("--clusters=far",)] * far]  # the flags that lead to each
        for flags in self.clusters:
            ask = ("sinfo", *flags, "-h", "-p", "low", "-o", "%D %T")
            wait_until(lambda ask=ask: self.run(*ask, check=False).endswith("2 idle"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @contextmanager
    def serving(self, study):
        """Fill in the study for the block, and then end its processes and cancel all jobs."""
        self.fill_in(study)
        try:
            yield self
        finally:
            study.close()
            self.clear()

    def fill_in(self, study):
        """Let the study reach the cluster, and poll faster."""
        profile = study.root / "profiles/slurm/config.yaml"
        profile.write_text(profile.read_text().replace("status-checks: 15", "status-checks: 1"))
        study.environ |= self.environ

    def run(self, *command, check=True):
        done = subprocess.run(
            command, env=os.environ | self.environ, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self, study, *flags):
        """Return the study's jobs, oldest first, as `scontrol show job` has them."""
        lines = self.run(
            "squeue", *flags, "-h", "--states=all", "--sort=i", "-o", "%i|%Z"
        ).splitlines()
        ids = [line.partition("|")[0] for line in lines if line.endswith(f"|{study.root}")]
        shown = (
            self.run("scontrol", *flags, "--oneliner", "show", "job", job).split() for job in ids
        )
        return [dict(word.split("=", 1) for word in words if "=" in word) for words in shown]

    def occupy(self, partition, *flags):
        """Submit a job that takes both nodes whole, and return its id."""
        # With --exclusive, it at times fails to preempt jobs that hold GPUs.
        options = ["--parsable", "-N2", "--ntasks-per-node=8", "--mem=100", "--output=/dev/null"]
        answer = self.run(
            "sbatch", *options, *flags, f"--partition={partition}", "--wrap=sleep 600"
        )
        return answer.partition(";")[0]

    @contextmanager
    def changed(self, partition, setting, usual):
        """Give the partition the setting for the block, and then the usual one again."""
        self.run("scontrol", "update", f"partition={partition}", setting)
        try:
            yield
        finally:
            self.run("scontrol", "update", f"partition={partition}", usual)

    def hasten(self, job):
        """Start a requeued job in 3 s. Slurm waits 2 minutes, and kills one restarted at once."""
        self.run("scontrol", "update", f"job={job}", "StartTime=now+3", check=False)

    @contextmanager
    def outage(self, far=False):
        """Stop the controller for the block, and then restart it."""
        state = self.state / "far" if far else self.state
        (state / "down").touch()
        controller = psutil.Process(int((state / "slurmctld.pid").read_text()))
        controller.terminate()
        wait_until(lambda: not alive(controller.pid))
        try:
            yield
        finally:
            (state / "down").unlink()
            ping = ("scontrol", *self.clusters[far], "ping")
            wait_until(lambda: "UP" in self.run(*ping, check=False))

    def clear(self):
        for flags in self.clusters:
            self.run("scancel", *flags, "--me")
            wait_until(lambda flags=flags: "job" not in self.run("squeue", *flags, "-ho", "job"))

    def stop(self):
        self.clear()
        kill(self.daemons, *self.daemons.children(recursive=True))
        self.daemons.wait()
        for group in self.cgroups.values():
            wait_until(lambda group=group: _removes(group))
        shutil.rmtree(self.state, ignore_errors=True)
