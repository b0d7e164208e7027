"""The Hugging Face Hub: the login, and one commit per changed repository."""

import json
import os
import re
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import httpx, logging, parse_ratelimit_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import disable_progress_bars

from rlgrid import UserError
from rlgrid.publish.repository import MANIFEST, RepositoryManifest, read_manifest
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.publish import Hub
from rlgrid.terminal import errors

T = TypeVar("T")
PAUSES = (1.0, 4.0, 15.0, 40.0)  # seconds before each repetition of a failed request
# The Hub's rate limit resets every five minutes. If it asks for a longer pause, we give up.
MAX_PAUSE = 330.0
NEW_PER_DAY = 300  # repositories; its refusals name this number, and its docs name none
TIMEOUT = 120.0  # seconds of silence after which a connection counts as dropped
XET_STATUS = re.compile(r"HTTP status \w+ error \((\d+) ?(.*?)\)")
XET_NETWORK_ERROR = re.compile(r"\b(Network error|Timeout): ")


class Account:
    """A login to the Hub. Making one checks that it may write as the study's `owner`."""

    def __init__(self, settings: Hub, source: Source) -> None:
        logging.set_verbosity_error()
        disable_progress_bars()
        self._private = settings.private
        self._api = HfApi(library_name="rlgrid")
        self._gave_up = False
        self._daily_limit_error = ""
        self._stopped = threading.Event()
        where = ["publish", "hub"]
        self.token = get_token() or ""
        if not self.token:
            problem = "you are not logged in. Run `hf auth login`, or set HF_TOKEN."
            raise source.error(where, problem)
        try:
            user = self._retrying(self._api.whoami)
        except UserError as error:
            raise source.error(where, f"cannot log in: {error}") from None
        if _is_read_only(user.get("auth", {}).get("accessToken", {})):
            raise source.error(where, "your token can only read. Log in with one that can write.")
        owners = [user["name"], *(organisation["name"] for organisation in user.get("orgs", []))]
        self.owner = settings.owner or owners[0]
        if self.owner.lower() not in map(str.lower, owners):
            problem = f"your login can publish as {', '.join(owners)}, but not as {self.owner}"
            raise source.error([*where, "owner"], problem)

    def warn_of_daily_limit(self, names: Collection[str]) -> None:
        if len(names) <= NEW_PER_DAY:
            return
        listed = self._retrying(lambda: list(self._api.list_models(author=self.owner)))
        present = {model.id.partition("/")[2].lower() for model in listed}
        if (new := sum(name.lower() not in present for name in names)) > NEW_PER_DAY:
            errors.print(
                f"This study needs {new} new repositories, and the Hub allows about {NEW_PER_DAY} "
                "a day. Call `snakemake publish_all` again each day for the rest, or choose "
                "fewer with publish.envs or publish.tags.",
                style="yellow",
            )

    def stop(self) -> None:
        """End the uploads that wait to try again. They run in threads, which no signal reaches."""
        self._stopped.set()

    def upload(self, folder: Path) -> str:
        """Upload a repository's folder as one commit, and return what happened, in words."""
        # By default Xet retries for minutes, which no stop can cut short.
        os.environ.setdefault("HF_XET_CLIENT_RETRY_MAX_DURATION", "8s")
        manifest = RepositoryManifest.model_validate_json((folder / MANIFEST).read_bytes())
        return self._retrying(lambda: self._upload(f"{self.owner}/{folder.name}", folder, manifest))

    def _upload(self, repo: str, folder: Path, manifest: RepositoryManifest) -> str:
        try:
            info = self._api.model_info(repo, timeout=TIMEOUT)
        except RepositoryNotFoundError:
            self._create(repo)
            info = self._api.model_info(repo, timeout=TIMEOUT)
        present = {file.rfilename for file in info.siblings or []} - {".gitattributes"}
        earlier = None
        if MANIFEST in present:
            with TemporaryDirectory() as cache:
                path = self._api.hf_hub_download(repo, MANIFEST, revision=info.sha, cache_dir=cache)
                earlier = read_manifest(Path(path))
        # Refuse files of another origin. An empty repository may be left by a call of our own.
        if present and not (earlier and earlier.origin == manifest.origin):
            raise UserError(
                f"{repo} exists, and this study did not make it, so it is left as it is. "
                "Set another publish.repo, or delete it on the Hub."
            )
        if self._private and not info.private:
            raise UserError(
                f"{repo} is public. To upload to it, set publish.hub.private to false, "
                "or make it private on the Hub."
            )
        obsolete = present & set(earlier.files if earlier else []) - set(manifest.files)
        commit = self._api.create_commit(
            repo,
            [
                *(CommitOperationAdd(name, folder / name) for name in manifest.files),
                *(CommitOperationDelete(name) for name in sorted(obsolete)),
            ],
            commit_message="Publish with rlgrid",
            parent_commit=info.sha,  # so that what was just checked is what is changed
        )
        outcome = "up to date at" if commit.oid == info.sha else "uploaded to"
        visibility = "private" if info.private else "public"
        if info.private and not self._private:
            visibility = "still private; only its settings on the Hub can change that"
        return f"{outcome} {self._api.endpoint}/{repo} ({visibility})"

    def _create(self, repo: str) -> None:
        """Create a repository. Once the daily limit is reached, fail without asking again."""
        if not self._daily_limit_error:
            try:
                self._api.create_repo(repo, private=self._private, exist_ok=True)
                return
            except HfHubHTTPError as error:
                # The daily limit and the rate limit both give 429, but only one says "per day".
                if error.response.status_code != 429 or "per day" not in str(error):
                    raise
                self._daily_limit_error = _describe(error)
        raise UserError(
            f"{self._daily_limit_error}. `snakemake publish_all` then uploads the rest."
        )

    def _retrying(self, action: Callable[[], T]) -> T:
        """Call `action`, and repeat it after transient errors. The client repeats only some."""
        # Once one repository has used up its tries, hundreds more must not each wait as long.
        pauses = [] if self._gave_up else list(PAUSES)
        while True:
            try:
                get_session().timeout = httpx.Timeout(TIMEOUT)  # by default it waits for ever
                return action()
            except (httpx.HTTPError, OSError, ValueError, RuntimeError) as error:
                cause = self._root_cause(error)
                asked = _requested_pause(cause)
                if asked is None:
                    raise UserError(_describe(cause)) from None
                if not pauses or asked > MAX_PAUSE:
                    self._gave_up = True
                    raise UserError(f"{_describe(cause)}. Try again later.") from None
                if asked:
                    errors.print(f"The Hub asks for a pause of {asked:.0f} s.", style="yellow")
                if self._stopped.wait(max(asked, pauses.pop(0))):
                    raise UserError("the call was stopped") from None

    def _root_cause(self, error: BaseException) -> BaseException:
        """Return the HTTP or network error that the client wrapped, or that Xet gave as text."""
        if isinstance(error, LocalEntryNotFoundError | RuntimeError) and error.__cause__:
            return error.__cause__
        text = str(error)
        status = XET_STATUS.search(text)
        if not status:
            return httpx.NetworkError("through Xet") if XET_NETWORK_ERROR.search(text) else error
        answer = httpx.Response(int(status[1]), request=httpx.Request("GET", self._api.endpoint))
        # Xet also drops the headers that ask for a pause. If the Hub sent them, ask it again.
        url = text.rpartition("domain: ")[2]
        if url.startswith(f"{self._api.endpoint}/api/"):
            with suppress(httpx.HTTPError, RuntimeError):
                login = {"Authorization": f"Bearer {self.token}"}
                answer.headers = get_session().get(url, headers=login).headers
        return HfHubHTTPError(status[2], response=answer)


def _is_read_only(token: dict[str, Any]) -> bool:
    # A classic token has a role, and a fine-grained one has scopes with permissions.
    if (scopes := token.get("fineGrained", {}).get("scoped")) is None:
        return token.get("role") == "read"
    rights = (right for scope in scopes for right in scope["permissions"])
    return not any(right.startswith("repo.") and right.endswith(".write") for right in rights)


def _requested_pause(error: BaseException) -> float | None:
    """Return the seconds that the Hub asks us to wait, or 0; None if another try is useless."""
    if isinstance(error, HfHubHTTPError):
        if error.response.status_code in (408, 429) or error.response.status_code >= 500:
            # Every answer has rate-limit headers, so wait for their reset only if the limit is hit.
            limit = parse_ratelimit_headers(error.response.headers)
            if limit and not limit.remaining:
                return limit.reset_in_seconds + 1.0  # it is rounded
            after = error.response.headers.get("Retry-After", "")
            return float(after) if after.isdecimal() else 0.0
        return None
    # Two more errors are worth a retry: JSONDecodeError, when the check of a card's metadata gets
    # an error page, and a closed client, when another thread has closed the shared connection.
    is_transient = isinstance(error, httpx.TransportError | json.JSONDecodeError)
    return 0.0 if is_transient or "client has been closed" in str(error) else None


def _describe(error: BaseException) -> str:
    if isinstance(error, httpx.TransportError):
        return f"the Hub does not answer ({str(error).rstrip('.') or type(error).__name__})"
    text = " ".join(str(error).split())
    if isinstance(error, HfHubHTTPError):
        text = f"the Hub answered {error.response.status_code}: {error.server_message or text}"
    return text.rstrip(".")
