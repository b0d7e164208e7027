"""AWS on loopback: moto for S3 and Secrets Manager, and a Batch that runs jobs as processes.

Each job starts in an empty folder, with only the environment that a container would have.
"""

import json
import math
import os
import re
import subprocess
import threading
import time
import uuid
from contextlib import suppress

import boto3
import psutil
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from harness import BIN, kill

REGION = "eu-west-1"
ARN = f"arn:aws:batch:{REGION}:123456789012"
WAITING = ("SUBMITTED", "RUNNABLE")
SECONDS_BEFORE_SIGKILL = 30
NO_PRIORITY = (
    "Either schedulingPriority in job definition or schedulingPriorityOverride is required."
)
ERRORS = {  # the status, and the codes of S3 and of Batch
    "down": (503, "ServiceUnavailable", "ServerException"),
    "throttled": (429, "SlowDown", "TooManyRequestsException"),
    "expired": (403, "ExpiredToken", "ExpiredTokenException"),
    "denied": (403, "AccessDenied", "AccessDeniedException"),
}


class ClientException(Exception):
    pass


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class BatchService:
    def __init__(self, folder):
        self.folder = folder
        self.bucket = f"bucket-{uuid.uuid4().hex[:8]}"
        self.definitions, self.deregistered, self.jobs, self.containers = {}, [], {}, {}
        self.paused = False  # while set, jobs wait in the queue
        self.capacity = math.inf  # how many jobs run at once
        self.empty_answers = 0  # so many calls of DescribeJobs list nothing
        self.lost_answers = 0  # so many calls of SubmitJob take effect, but answer with an error
        self.fails_with = None  # while set, jobs fail for this reason without starting
        self.bad_keys = {}  # the error, of ERRORS, that each of these access keys gets
        self.calls = []  # the actions that reached Batch
        self.container_environ = {}
        self.fair_share = False  # whether the queue has a scheduling policy
        self._outages, self._sigterm_at, self._sigkill_at = {}, {}, {}
        self._mutex, self._stopped = threading.RLock(), threading.Event()

        moto = DomainDispatcherApplication(create_backend_app)
        apps = [moto, self._gate("s3", moto), self._gate("batch", Request.application(self._api))]
        self._servers = [
            make_server("127.0.0.1", 0, app, threaded=True, request_handler=Quiet) for app in apps
        ]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        threading.Thread(target=self._keep_scheduling, daemon=True).start()
        self._moto, s3, batch = (f"http://127.0.0.1:{server.port}" for server in self._servers)
        self.environ = {"AWS_ENDPOINT_URL": s3, "AWS_ENDPOINT_URL_BATCH": batch}
        self.s3 = self.client("s3")
        self.s3.create_bucket(
            Bucket=self.bucket, CreateBucketConfiguration={"LocationConstraint": REGION}
        )

    def client(self, service):
        """Return a client for the test itself, which no outage touches."""
        return boto3.client(service, REGION, endpoint_url=self._moto)

    def outage(self, service, on, error="down"):
        """Turn on or off the errors with which "s3" (with Secrets Manager) or "batch" answers."""
        self._outages[service] = error if on else None

    def fill_in(self, study):
        """Edit the shipped profile as a user would, and poll faster."""
        profile = study.root / "profiles/aws-batch/config.yaml"
        text = profile.read_text().replace("status-checks: 15", "status-checks: 1")
        role = "arn:aws:iam::123456789012:role/rlgrid"
        for value in (REGION, "queue", role, f"s3://{self.bucket}/studies", "rlgrid:test"):
            text = text.replace("FILL-IN", value, 1)
        profile.write_text(text)
        study.environ |= self.environ
        self.container_environ["TOY_EVENTS"] = str(study.root / "events.jsonl")

    def objects(self):
        listing = self.s3.list_objects_v2(Bucket=self.bucket)
        return [entry["Key"] for entry in listing.get("Contents", [])]

    def read(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def kill_container(self, job_id, reason="Host EC2 (instance i-0123) terminated."):
        with self._mutex:
            self.jobs[job_id]["statusReason"] = reason
            with suppress(psutil.NoSuchProcess):
                container = self.containers[job_id]
                kill(container, *container.children(recursive=True))

    def resume(self):
        self.paused = False
        self._schedule()

    def stop(self):
        with self._mutex:
            self._stopped.set()
        for job_id, container in self.containers.items():
            if container.poll() is None:
                self.kill_container(job_id)
        for server in self._servers:
            server.shutdown()
            server.server_close()

    # The API, by the last part of each URL.

    def registerjobdefinition(self, request):
        name = _valid_name(request["jobDefinitionName"])
        self.definitions[arn := f"{ARN}:job-definition/{name}:1"] = request
        return {"jobDefinitionName": name, "jobDefinitionArn": arn, "revision": 1}

    def deregisterjobdefinition(self, request):
        self.deregistered.append(request["jobDefinition"])
        return {}

    def submitjob(self, request):
        if request["jobQueue"] != "queue":
            raise ClientException(f"JobQueue {request['jobQueue']} not found.")
        named = request["jobDefinition"]
        forms = (named, f"{ARN}:job-definition/{named}", f"{ARN}:job-definition/{named}:1")
        arn = next((form for form in forms if form in self.definitions), None)
        if not arn or arn in self.deregistered:
            raise ClientException(f"JobDefinition {named} does not exist or is not ACTIVE.")
        definition = self.definitions[arn]
        if self.fair_share != ("shareIdentifier" in request):
            raise ClientException("A job queue needs shareIdentifier if it has a policy.")
        if self.fair_share and "schedulingPriority" not in definition:
            raise ClientException(NO_PRIORITY)
        job = {
            **{key: request.get(key) for key in ("tags", "propagateTags", "shareIdentifier")},
            "jobId": str(uuid.uuid4()),
            "jobName": _valid_name(request["jobName"]),
            "jobQueue": request["jobQueue"],
            "jobDefinition": arn,
            "status": "SUBMITTED",
            "timeout": request.get("timeout", definition.get("timeout")),
            "container": definition["containerProperties"] | request.get("containerOverrides", {}),
        }
        self.jobs[job["jobId"]] = job
        return {"jobId": job["jobId"], "jobName": job["jobName"]}

    def describejobs(self, request):
        if len(request["jobs"]) > 100:
            raise ClientException("jobs may hold up to 100 ids.")
        listed = () if self.empty_answers else self.jobs
        self.empty_answers = max(0, self.empty_answers - 1)
        return {"jobs": [self.jobs[job_id] for job_id in request["jobs"] if job_id in listed]}

    def listjobs(self, request):
        """List the jobs of one name, of any status, the latest first."""
        (only,) = request["filters"]
        assert only["name"] == "JOB_NAME"
        found = [
            {key: job[key] for key in ("jobId", "jobName", "status")}
            for job in reversed(self.jobs.values())
            if (job["jobQueue"], [job["jobName"]]) == (request["jobQueue"], only["values"])
        ]
        return {"jobSummaryList": found}

    def terminatejob(self, request):
        job = self.jobs[request["jobId"]]
        if job["status"] in (*WAITING, "RUNNING"):
            job |= {"isTerminated": True, "statusReason": request["reason"]}
            if job["status"] in WAITING:
                job["status"] = "FAILED"
            else:
                self._terminate(job["jobId"])
        return {}

    # What Batch does by itself.

    def _keep_scheduling(self):
        while not self._stopped.wait(0.05):
            self._schedule()

    def _schedule(self):
        with self._mutex:
            jobs = [] if self._stopped.is_set() else list(self.jobs.values())
            for job in (job for job in jobs if job["status"] == "RUNNING"):
                self._watch(job, job["jobId"])
            room = self.capacity - sum(job["status"] == "RUNNING" for job in jobs)
            for job in (job for job in jobs if job["status"] in WAITING):
                job["status"] = "RUNNABLE"
                if self.fails_with:
                    job |= {"status": "FAILED", "statusReason": self.fails_with}
                elif not self.paused and (room := room - 1) >= 0:
                    self._start(job)

    def _watch(self, job, job_id):
        if (code := self.containers[job_id].poll()) is not None:
            job["status"] = "FAILED" if code else "SUCCEEDED"
            job["container"]["exitCode"] = int(code) if code >= 0 else 128 - code
            job.setdefault("statusReason", "Essential container in task exited")
        elif time.monotonic() > self._sigkill_at.get(job_id, math.inf):
            self.kill_container(job_id, job["statusReason"])
        elif time.monotonic() > self._sigterm_at[job_id]:
            self.time_out(job_id)

    def time_out(self, job_id):
        with self._mutex:
            self.jobs[job_id]["statusReason"] = "Job attempt duration exceeded timeout"
            self._terminate(job_id)

    def _terminate(self, job_id):
        self._sigterm_at[job_id] = math.inf
        self._sigkill_at.setdefault(job_id, time.monotonic() + SECONDS_BEFORE_SIGKILL)
        with suppress(psutil.NoSuchProcess):
            self.containers[job_id].terminate()

    def _start(self, job):
        properties = job["container"]
        asked = {entry["type"]: entry["value"] for entry in properties["resourceRequirements"]}
        workdir = self.folder / job["jobId"]
        workdir.mkdir(parents=True)
        environ = {
            "PATH": f"{BIN}:/usr/bin:/bin",
            # These choose NumPy's kernels. Without them, a job would round as another CPU does.
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
            "AWS_BATCH_JOB_ID": job["jobId"],
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(int(asked.get("GPU", 0))))),
            # In place of the job role.
            **{name: value for name, value in os.environ.items() if name.startswith("AWS_")},
            **self.environ,
            **self.container_environ,
            **{entry["name"]: entry["value"] for entry in properties.get("environment", [])},
        }
        with workdir.with_suffix(".log").open("w") as log:
            self.containers[job["jobId"]] = psutil.Popen(
                properties["command"],
                cwd=workdir,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        job["status"] = "RUNNING"
        job.pop("statusReason", None)
        seconds = job["timeout"]["attemptDurationSeconds"]
        self._sigterm_at[job["jobId"]] = time.monotonic() + seconds

    # HTTP.

    def _api(self, request):
        action = request.path.rpartition("/")[2]
        with self._mutex:
            self.calls.append(action)
            try:
                answer = getattr(self, action)(json.loads(request.data))
            except ClientException as error:
                return _error("batch", 400, "ClientException", str(error))
            if action == "submitjob" and self.lost_answers:
                self.lost_answers -= 1
                return _error("batch", 504, "ServerException", "Gateway timeout")
            return Response(json.dumps(answer))

    def _gate(self, service, app):
        def gated(environ, start_response):
            signed = re.search(r"Credential=([^/]+)", environ.get("HTTP_AUTHORIZATION", ""))
            key = signed and signed[1]
            if not (kind := self._outages.get(service) or self.bad_keys.get(key)):
                return app(environ, start_response)
            Request(environ).get_data()
            status, of_s3, of_batch = ERRORS[kind]
            code = of_s3 if service == "s3" else of_batch
            return _error(service, status, code, f"The request is {kind}")(environ, start_response)

        return gated


def _error(service, status, code, message):
    if service == "s3":
        return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)
    return Response(json.dumps({"message": message}), status, {"x-amzn-ErrorType": code})


def _valid_name(name):
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", name):
        raise ClientException(f"{name} is no valid name.")
    return name
