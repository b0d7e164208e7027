"""What AWS says, in a user's words: whether it will pass, and if not, what to change."""

import re
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import ClientError, InvalidRegionError, ParamValidationError

from rlgrid.runs.records import Fault, JobEnding

# A job's exit codes for what it cannot write down, since S3 is out of its reach.
EXIT_OUTAGE, EXIT_NO_BUCKET, EXIT_NO_SECRET = 75, 77, 78

BUCKET, QUEUE, ROLE = "default-storage-prefix", "aws-batch-job-queue", "aws-batch-job-role"
POLICIES = "the policies in docs/aws-batch.md"
OF_CREDENTIALS = re.compile(
    r"Token|Credential|SSO|Login|Profile|Signature|InvalidAccessKeyId|UnrecognizedClient"
)
FINAL_CODES = re.compile(
    r"AccessDenied|AllAccessDisabled|NoSuchBucket|InvalidBucketName|PermanentRedirect|"
    r"ClientException|ResourceNotFound"
)
# Batch has one code for all that it dislikes in a request.
PASSING = re.compile(r"too many|rate exceeded|concurrent|disabled|(enabled|valid) state", re.I)
# The first that matches an error names the profile's key to check.
KEY_BY_WORDS = {
    r"PassRole|jobRole|role arn": ROLE,
    r"share.?identifier": "aws_share",
    r"TagResource|\btags?\b": "aws-batch-tags",
    r"job.?queue": QUEUE,
    r"job.?definition": "aws_job_definition",
    r"\bimage": "container-image",
    r"memory|vcpu|gpu": "default-resources",
}
TOO_LARGE = (
    "Lower `resources.threads`, `mem` or `gpus`, or give the profile's "
    f"`{QUEUE}` a compute environment that can hold the job."
)
# Only a registry's own answers that cannot pass. Any other failed pull is tried again, for a while.
NO_IMAGE = re.compile(r"CannotPull.*(manifest unknown|repository does not exist)", re.I)
NO_PULL = (
    "If that lasts, check the profile's `container-image`, and that the instances can reach its "
    "registry, may pull from it, and have room on their disks."
)
NO_S3 = "it could not reach S3{}. If that lasts, give the instances a route to S3."


def error(raised: BaseException) -> tuple[str, bool]:
    """Return an error of boto3 in plain words, and whether it is final.

    One outage gets the same words for every job, so that it is shown once.
    """
    if not isinstance(raised, ClientError) and isinstance(raised.__context__, ClientError):
        raised = raised.__context__  # boto3 wraps those of a transfer
    if isinstance(raised, InvalidRegionError):
        return f"{raised} Check the profile's `aws-batch-region`.", True
    said = raised.response.get("Error", {}) if isinstance(raised, ClientError) else {}
    code = said.get("Code") or type(raised).__name__
    action = getattr(raised, "operation_name", "")
    message = " ".join(str(said.get("Message") or raised).split()).rstrip(".")
    if OF_CREDENTIALS.search(code + action) or "AssumeRole" in action or code == "RuntimeError":
        return (
            f"AWS credentials are missing or have expired ({code}). "
            "Renew them, as with `aws sso login`; rlgrid picks up the new ones.",
            False,
        )
    if isinstance(raised, ParamValidationError):
        return f"AWS: {message}. Check the profile's `{_key(message, 'Bucket' in message)}`.", True
    if not FINAL_CODES.match(code):
        host = urlsplit(getattr(raised, "kwargs", {}).get("endpoint_url") or "").hostname
        return f"{host or 'AWS'} is out of reach or busy ({code}).", False
    if code == "ClientException" and PASSING.search(message):
        return f"Batch takes no job for now: {message}.", False
    key = "aws_secret" if "Secret" in action else _key(message, "Job" not in action)
    also = f", and {POLICIES}" if "Access" in code else ""
    return f"AWS refused {action}: {message}. Check the profile's `{key}`{also}.", True


def _key(message: str, of_s3: bool) -> str:
    """Return the profile's key that an error's message points to."""
    keys = (key for words, key in KEY_BY_WORDS.items() if re.search(words, message, re.I))
    return BUCKET if of_s3 else next(keys, QUEUE)


def waiting(reason: str) -> tuple[str, JobEnding | None]:
    """Return why a job has not started, and the verdict "refused" if it never can."""
    if "MISCONFIGURATION:" not in reason:
        return reason, None
    too_large = "_RESOURCE" in reason
    advice = TOO_LARGE if too_large else f"Mend the compute environment of the profile's `{QUEUE}`."
    return f"Batch can never start it ({reason.rstrip('.')}). {advice}", "refused"


def ending(details: dict[str, Any]) -> tuple[str, JobEnding | None, Fault | None]:
    """Return why a job has ended, its verdict and its fault, from what DescribeJobs gives."""
    container = details.get("container", {})
    reason = "; ".join(filter(None, [details.get("statusReason"), container.get("reason")]))
    stream, code = container.get("logStreamName"), container.get("exitCode")
    log = f" (CloudWatch log stream {stream})" if stream else ""
    if "MISCONFIGURATION:" in reason:  # a queue's jobStateTimeLimitActions cancel such jobs
        return *waiting(reason), None
    if "OutOfMemory" in reason:
        return "it ran out of memory; raise `resources.mem`", "failed", "shortage"
    if details.get("isTerminated") or details.get("isCancelled"):
        return reason, "cancelled", None
    if "unable to assume the role" in reason:
        return f"{reason.rstrip('.')}. Check the profile's `{ROLE}`.", "refused", None
    if NO_IMAGE.search(reason):
        return f"{reason.rstrip('.')}. Check the profile's `container-image`.", "refused", None
    if code == EXIT_NO_BUCKET:
        advice = f"Check the profile's `{ROLE}` and `{BUCKET}`, and {POLICIES}."
        return f"S3 refused it{log}. {advice}", "refused", None
    if code == EXIT_NO_SECRET:
        advice = f"Check the profile's `aws_secret` and `{ROLE}`."
        problem = "it got no JSON object of strings from Secrets Manager"
        return f"{problem}{log}. {advice}", "refused", None
    if code == EXIT_OUTAGE:
        return NO_S3.format(log), "interrupted", "machine"
    if "CannotPull" in reason:
        return f"{reason.rstrip('.')}. {NO_PULL}", "failed", "machine"
    if reason.startswith("Host EC2"):
        return reason, "interrupted", "machine"
    if "exceeded timeout" in reason:
        return reason, "interrupted", None
    return reason + log, None, None
