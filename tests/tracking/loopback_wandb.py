"""As much of a W&B server as the real client needs, on loopback. It applies no filters."""

import base64
import gzip
import json
import math
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

KEY = "5ec2e7" + "a" * 34
LOGIN = "Basic " + base64.b64encode(f"api:{KEY}".encode()).decode()
ENTITY = "team"


@dataclass
class StoredRun:
    id: str
    project: str = "toy"
    state: str = "running"
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    facts: dict = field(default_factory=dict)  # as the client sent them: tags, groupName, ...

    def column(self, name):
        return [row[name] for row in self.history if name in row]

    def node(self):
        config = {key: {"value": value} for key, value in self.config.items()}
        return {
            "id": self.id,
            "name": self.id,
            "displayName": self.facts.get("displayName", self.id),
            "state": self.state,
            "tags": self.facts.get("tags", []),
            "jobType": self.facts.get("jobType"),
            "config": json.dumps(config),
            "summaryMetrics": json.dumps(self.summary),
            "projectId": 1,
            "project": {"id": "p", "name": self.project, "entity": {"id": "e", "name": ENTITY}},
            "historyLineCount": len(self.history),
            "historyKeys": {"lastStep": self.history[-1]["_step"] if self.history else -1},
            "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "wandbConfig": '{"t": {}}',
            "parquetHistory": {
                "parquetUrls": [],
                "liveData": [{"_step": row["_step"]} for row in self.history],
            },
        }


class Refusal(Exception):
    """Its argument is the HTTP status."""


class LoopbackWandb(ThreadingHTTPServer):
    """`fault` is None, "hang", "refuse", or "refuse rows" for the metrics stream alone."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.most_samples = 100_000  # in one page of history
        self.runs, self.deleted, self.fault, self.requests = {}, set(), None, 0
        self.closing = threading.Event()
        self.environ = {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB__FILE_STREAM_TRANSMIT_INTERVAL": "1",  # a fraction would mean the default, 15
        }
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add(self, id, rows=(), tags=(), metadata=None, **fields):
        history = [{"_step": index, **row} for index, row in enumerate(rows)]
        run = self.runs[id] = StoredRun(id, history=history, facts={"tags": list(tags)}, **fields)
        run.summary = {key: value for row in history for key, value in row.items()}
        if metadata:
            run.files["wandb-metadata.json"] = json.dumps(metadata).encode()
        return run

    def delete(self, id):
        self.deleted.add(self.runs.pop(id).id)

    def graphql(self, operation, given):
        run = self.runs.get(given.get("run") or given.get("runName") or given.get("name"))
        if run and given.get("project", run.project) != run.project:
            run = None
        match operation:
            case "Viewer" | "GetViewer" | "GetDefaultEntity":
                user = {"id": "u", "entity": ENTITY, "username": ENTITY, "flags": "{}"}
                return {"viewer": user | {"teams": {"edges": []}}}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": []}}
            case "RunResumeStatus":
                return {"model": {"bucket": run and run.node()}}
            case "UpsertBucket":
                return {"upsertBucket": {"bucket": self._upsert(given).node()}}
            case "CreateRunFiles":
                files = [{"name": n, "uploadUrl": self._address(run, n)} for n in given["files"]]
                return {"createRunFiles": {"runID": run.id, "uploadHeaders": [], "files": files}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "CreateArtifact":  # "it is there already", which spares the upload
                return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED"}}}
            case "Runs":
                nodes = [r.node() for r in self.runs.values() if r.project == given["project"]]
                page = _page(nodes, given.get("cursor"), given["perPage"])
                return {"project": {"runCount": len(nodes), "runs": page} if nodes else None}
            case "RunFiles":
                nodes = [
                    {"name": name, "url": self._address(run, name), "sizeBytes": len(content)}
                    for name, content in run.files.items()
                    if name in (given["fileNames"] or run.files)
                ]
                page = _page(nodes, given.get("fileCursor"), given["fileLimit"])
                return {"project": {"run": {"fileCount": len(nodes), "files": page}}}
            case "HistoryPage":
                if given["pageSize"] >= 2**31:  # it is a GraphQL Int
                    raise Refusal(400)
                steps = range(given["minStep"], given["maxStep"])
                rows = [json.dumps(row) for row in run.history if row["_step"] in steps]
                stride = math.ceil(len(rows) / min(given["pageSize"], self.most_samples))
                return {"project": {"run": {"history": rows[:: -(stride or 1)][::-1]}}}
            case "Run" | "RunHistoryKeys" | "RunParquetHistory" | "RunStoppedStatus":
                known = any(other.project == given["project"] for other in self.runs.values())
                return {"project": {"run": run and run.node()} if known else None}
        return {}

    def stream(self, id, body):
        if self.fault == "refuse rows":
            raise Refusal(403)
        run, files = self.runs[id], body.get("files") or {}
        if chunk := files.get("wandb-history.jsonl"):
            start, rows = chunk["offset"], list(map(json.loads, chunk["content"]))
            run.history[start : start + len(rows)] = rows
        if chunk := files.get("wandb-summary.json"):
            run.summary = json.loads(chunk["content"][-1])
        if body.get("complete"):
            run.state = "failed" if body.get("exitcode") else "finished"

    def _upsert(self, given):
        id = given.get("name") or given["id"]
        if id in self.deleted:
            raise Refusal(409)
        run = self.runs.setdefault(id, StoredRun(id, given.get("project")))
        run.state = "running"
        run.facts |= {key: value for key, value in given.items() if value}
        config = json.loads(given.get("config") or "{}")
        run.config |= {key: entry["value"] for key, entry in config.items()}
        return run

    def _address(self, run, name):
        return f"{self.url}/storage/{run.id}/{quote(name, safe='')}"


def _page(nodes, cursor, size):
    start = int(cursor or 0)
    edges = [{"node": n, "cursor": str(i + 1)} for i, n in enumerate(nodes)][start : start + size]
    return {"edges": edges, "pageInfo": {"hasNextPage": start + size < len(nodes)}}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        try:
            status, answer = 200, self.answer(body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"errors": [{"message": f"refused the key {KEY}"}]}
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def answer(self, body):
        path = urlsplit(self.path).path  # a proxy is asked for a whole URL
        server, parts = self.server, [unquote(part) for part in path.split("/")[1:]]
        server.requests += 1
        if server.fault == "hang":
            server.closing.wait()
        signed = parts[0] == "storage"  # as the real one's links are
        if server.fault == "refuse" or not (signed or self.headers["Authorization"] == LOGIN):
            raise Refusal(401)
        match parts:
            case ["graphql"]:
                request = json.loads(body)
                operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
                return {"data": server.graphql(operation, request.get("variables") or {})}
            case ["files", _, _, id, "file_stream"]:
                server.stream(id, json.loads(body))
            case ["storage", id, name] if self.command == "PUT":
                server.runs[id].files[name] = body
            case ["storage", id, name]:
                return server.runs[id].files[name]
        return {}

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass
