"""As much of the Hugging Face Hub as its client needs to upload and download, on loopback."""

import base64
import hashlib
import json
import re
import struct
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub
from huggingface_hub.utils._xet import abort_xet_session

TOKEN = "hf_dummy_for_the_loopback_hub"
XET_TOKEN = "xet_dummy_for_the_loopback_hub"
LARGE = (".zip", ".pkl", ".mp4")
LIMITS = {"RateLimit": '"api";r=999;t=200', "RateLimit-Policy": '"fixed window";"api";q=1000;w=300'}
REPO = r"(?P<repo>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=lambda: {".gitattributes": b""})
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(f"{id(self)} {self.commits}".encode()).hexdigest()


def oid(name, content):
    if name.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def hex_of(xet_hash):
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", xet_hash))


def chunks_of(xorb):
    """Each follows a version, its stored length, its compression and its own length."""
    while xorb and not xorb.startswith(b"XETBLOB"):
        assert xorb[4] == 0, "the stand-in reads no compressed chunk"
        end = 8 + int.from_bytes(xorb[1:4], "little")
        yield xorb[8:end]
        xorb = xorb[end:]


def files_of(shard, xorbs):
    """A shard is made of 48-byte records. Those of a file name its ranges of chunks."""
    records = struct.iter_unpack("<32s4I", shard[48 : len(shard) // 48 * 48])
    for file_hash, flags, ranges, *_ in records:
        if file_hash == b"\xff" * 32:
            return
        parts = [next(records) for _ in range(ranges)]
        yield b"".join(b"".join(xorbs[hex_of(xorb)][a:b]) for xorb, _, _, a, b in parts)
        for _ in range(ranges * (flags >> 31) + (flags >> 30 & 1)):  # their hashes, and its own
            next(records)


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.xorbs, self.requests = {}, {}, {}, []
        self.role = "write"  # or a permission, for a fine-grained token
        # By a part of the path, what the next requests get: a status, "drop", or "drop after".
        self.faults = {}
        self.reset_in = None  # the seconds that a fault asks to wait
        self.new_per_day = 300

    def fault(self, path):
        return next((due.pop(0) for part, due in self.faults.items() if part in path and due), None)


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        fault = hub.fault(path)
        if fault == 429 and hub.reset_in:
            spent = {"RateLimit": f'"api";r=0;t={hub.reset_in}'}
            self.answer(fault, {"error": "We had to rate limit you"}, spent)
        elif isinstance(fault, int):
            after = {"Retry-After": hub.reset_in} if hub.reset_in else {}
            self.answer(fault, b"<html>Not now</html>", after)
        elif fault != "drop":
            response = self.route(path)
            if not fault:
                self.answer(*response)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def route(self, path):
        if path.startswith("/blobs/"):
            self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
            return 200, {}
        if path.startswith("/cas/"):
            return self.xet_storage(path.removeprefix("/cas"))
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            problem = "Invalid credentials in Authorization header"
            return 401, {"error": problem}, {"X-Error-Message": problem}
        for pattern, action in [
            ("/api/whoami-v2", self.whoami),
            ("/api/repos/create", self.create),
            ("/api/validate-yaml", self.validate),
            ("/api/models", self.listing),
            (f"/api/models/{REPO}(/revision/.*)?", self.info),
            (f"/api/models/{REPO}/tree/.*", self.tree),
            (f"/api/models/{REPO}/preupload/main", self.preupload),
            (f"/api/models/{REPO}/commit/main", self.commit),
            (f"/api/models/{REPO}/xet-write-token/main", self.xet_token),
            (rf"/{REPO}\.git/info/lfs/objects/batch", self.batch),
            (f"/{REPO}/resolve/[^/]+/(?P<name>.+)", self.resolve),
        ]:
            if found := re.fullmatch(pattern, path):
                values = found.groupdict()
                if "repo" in values:
                    self.id = values["repo"]
                    if self.id not in self.server.repos:
                        return 404, {}, {"X-Error-Code": "RepoNotFound"}
                    values["repo"] = self.server.repos[self.id]
                return action(**values)
        return 404, {}

    def whoami(self):
        auth = {"accessToken": {"role": (role := self.server.role)}}
        if role.startswith("repo."):
            scope = {"entity": {"type": "user", "name": "ada"}, "permissions": [role]}
            auth["accessToken"] = {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}
        return 200, {"name": "ada", "orgs": [{"name": "lab"}], "auth": auth}

    def create(self):
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if not self.server.new_per_day:
            problem = "You have exceeded the rate limit for repository creation (300 per day)."
            return 429, {"error": f"{problem} You can retry this action in about 24 hours."}
        self.server.new_per_day -= 1
        new = Repo(private=asked.get("visibility") == "private")
        made = self.server.repos.setdefault(name, new) is new
        return 200 if made else 409, {"url": f"{self.server.url}/{name}"}

    def listing(self):
        (author,) = parse_qs(urlsplit(self.path).query)["author"]
        return 200, [{"id": name} for name in self.server.repos if name.startswith(f"{author}/")]

    def validate(self):
        results = huggingface_hub.ModelCard(json.loads(self.body)["content"]).data.eval_results
        if all(re.fullmatch(r"([\w-]+/)?[\w.-]+", each.dataset_type) for each in results):
            return 200, {}
        return 400, {"errors": [{"message": "dataset.type fails to match the required pattern"}]}

    def info(self, repo):
        files = [{"rfilename": name} for name in repo.files]
        return 200, {"id": self.id, "sha": repo.sha, "private": repo.private, "siblings": files}

    def tree(self, repo):
        return 200, [
            {"type": "file", "path": name, "size": len(content), "oid": oid(name, content)}
            for name, content in repo.files.items()
        ]

    def preupload(self, repo):
        files = [
            {
                "path": name,
                "uploadMode": "lfs" if name.endswith(LARGE) else "regular",
                "shouldIgnore": False,
                "oid": oid(name, repo.files[name]) if name in repo.files else None,
            }
            for name in (file["path"] for file in json.loads(self.body)["files"])
        ]
        return 200, {"files": files}

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if each["oid"] not in self.server.blobs:
                each["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{each['oid']}"}}
        return 200, {"objects": objects}

    def xet_token(self, repo):
        url, expiry = f"{self.server.url}/cas", int(time.time()) + 900
        headers = {"Cas-Url": url, "Access-Token": XET_TOKEN, "Token-Expiration": expiry}
        body = {"casUrl": url, "accessToken": XET_TOKEN, "exp": expiry}
        return 200, body, {f"X-Xet-{name}": value for name, value in headers.items()}

    def xet_storage(self, path):
        """Version 1 of its API, to which the client falls back. It knows no chunk beforehand."""
        hub = self.server
        if self.headers.get("Authorization") != f"Bearer {XET_TOKEN}":
            return 401, {}
        if path.startswith("/v1/xorbs/default/"):
            hub.xorbs[path.rpartition("/")[2]] = list(chunks_of(self.body))
            return 200, {"was_inserted": True}
        if path == "/v1/shards":
            for content in files_of(self.body, hub.xorbs):
                hub.blobs[hashlib.sha256(content).hexdigest()] = content
            return 200, {"result": 1}
        return 404, {}

    def commit(self, repo):
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header" and value.get("parentCommit", repo.sha) != repo.sha:
                return 412, {"error": "A commit has happened since"}
            if kind == "file":
                repo.files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                repo.files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del repo.files[value["path"]]
        repo.commits += 1
        url = f"{self.server.url}/{self.id}/commit/{repo.sha}"
        return 200, {"commitUrl": url, "commitOid": repo.sha}

    def resolve(self, repo, name):
        if name not in repo.files:
            return 404, {}, {"X-Error-Code": "EntryNotFound"}
        content = repo.files[name]
        return 200, content, {"X-Repo-Commit": repo.sha, "ETag": f'"{oid(name, content)}"'}

    def answer(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **LIMITS, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, home):
    """Points the client at a new Hub, in this process and in those that it starts."""
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.delenv("HF_HUB_DISABLE_XET")
        for name, value in {
            "DATA_DEFAULT_CAS_ENDPOINT": f"{hub.url}/cas",
            "TELEMETRY_ENABLED": "0",
            "XORB_COMPRESSION_POLICY": "none",
            "CLIENT_RETRY_MAX_ATTEMPTS": "0",  # its own pauses add up to minutes
        }.items():
            monkeypatch.setenv(f"HF_XET_{name}", value)
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_XET": False,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        try:
            yield hub
        finally:
            abort_xet_session()  # which has read those variables
            hub.shutdown()
