import os

import pytest
from hypothesis import HealthCheck, settings

from harness import StudyFolder
from slurm_cluster import SlurmCluster, missing

UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, database=None, **UNTIMED)
settings.load_profile("seeded")
StudyFolder.preloaded = True

# No test may reach a real service, or depend on the accounts and GPUs of whoever runs it.
NOWHERE = "http://127.0.0.1:9"
for name in list(os.environ):
    if name.startswith(("AWS_", "WANDB_", "HF_", "MLFLOW_", "SLURM_", "SBATCH_", "SNAKEMAKE_")):
        del os.environ[name]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes start
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-secret-key",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=NOWHERE,
    WANDB_API_KEY="0" * 40,
    WANDB_BASE_URL=NOWHERE,
    WANDB_ERROR_REPORTING="false",
    WANDB__DISABLE_STATS="true",
    WANDB__STATS_COREWEAVE_METADATA_BASE_URL=NOWHERE,
    HF_ENDPOINT=NOWHERE,
    HF_TOKEN="hf_dummy",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    SLURM_CONF=os.devnull,  # only the test cluster's own commands reach a Slurm
    DOCKER_HOST=NOWHERE.replace("http", "tcp"),
    SE_OFFLINE="true",
    SE_AVOID_STATS="true",
    DO_NOT_TRACK="1",
    CUDA_VISIBLE_DEVICES="",
    OMP_NUM_THREADS="1",
    COLUMNS="120",
)


@pytest.fixture
def study(tmp_path):
    folder = StudyFolder(tmp_path / "my study")
    yield folder
    folder.close()


@pytest.fixture(scope="session")
def slurm_cluster(require):
    require(not (reason := missing()), reason)
    with SlurmCluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_cluster, study):
    with slurm_cluster.serving(study):
        yield slurm_cluster


@pytest.fixture
def batch(study, tmp_path):
    """Batch and S3, with the profile of `study` filled in and its trainer known to git."""
    from batch_service import BatchService  # moto is slow to import

    service = BatchService(tmp_path / "containers")
    service.fill_in(study)
    study.commit("toy_trainer.py")
    yield service
    study.close()
    service.stop()


@pytest.fixture
def batch_here(tmp_path, monkeypatch):
    """Batch and S3, for the clients of this process."""
    from batch_service import BatchService
    from rlgrid.backends.batch import aws

    service = BatchService(tmp_path / "containers")
    for name, value in service.environ.items():
        monkeypatch.setenv(name, value)
    aws.client.cache_clear()
    yield service
    aws.client.cache_clear()
    service.stop()


@pytest.fixture(scope="session")
def require():
    """Skip for want of a tool, except in CI, which must install them all."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check
