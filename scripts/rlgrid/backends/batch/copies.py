"""Choosing a job folder's copy in S3, where any number of study folders may have one of that id.

A recipe is a digest of what decides a job's outcome besides its id: code, data, image and parent.
A copy is named RECIPE-OWNER only while every attempt in it had that recipe. So another folder that
has the same recipe may take it once it has finished.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from rlgrid.backends.batch.aws import Store
from rlgrid.backends.batch.mirror import COPIES, S3Mirror
from rlgrid.backends.batch.ownership import ANOTHER, resets
from rlgrid.files import fingerprint
from rlgrid.runs.commits import Commit
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job

BACKEND = "aws-batch"


@dataclass(frozen=True)
class CopyChooser:
    """Finds and names the copies of one study folder's jobs. `owner` is that folder's name."""

    store: Store
    owner: str
    commit: Commit  # of the study folder

    def where(self, copy: str) -> dict[str, str]:
        """Return a job record's `where`: the store, copy and owner by which to find it again."""
        return vars(self.store) | {"copy": copy, "owner": self.owner}

    def take_finished(self, folder: JobFolder, recipe: str) -> None:
        """Download a finished copy with this recipe, if any study folder has one."""
        for mirror in self._finished(folder, recipe):
            ours = self._is_ours(mirror)
            # After `rlgrid reset`, a run must train here and not be taken from another folder.
            if (ours or folder.id not in resets(folder.root)) and mirror.has_all_attempts():
                where = self.where(mirror.copy) | ({} if ours else {"owner": ANOTHER})
                folder.write_job(Job(BACKEND, where=where))  # not ended, so a broken pull repeats
                mirror.pull()
                return

    def _finished(self, folder: JobFolder, recipe: str) -> Iterator[S3Mirror]:
        names = self.store.folders(f"{COPIES}/{folder.id}/{recipe}-")
        for name in sorted(names, key=lambda name: not name.endswith(self.owner)):
            mirror = S3Mirror(self.store, folder, name)
            if mirror.result():
                yield mirror
        # rlgrid 0.1 stored no recipe. Only a clean commit tells what code and data its runs had.
        if self.commit["commit"] and not self.commit["dirty"]:
            mirror = S3Mirror(self.store, folder, "")
            result = mirror.result()
            if result and json.loads(result).get("commits") == [self.commit["commit"]]:
                yield mirror

    def hand_over(self, folder: JobFolder, recipe: str) -> S3Mirror:
        """Choose the copy that the next job works on, bring it up to date, and return it."""
        earlier = self._recorded(folder)
        name = f"{recipe}-{self.owner}"
        if attempts := folder.read_attempts():
            one_recipe = earlier and earlier.copy.startswith(recipe) and earlier.has_all_attempts()
            if not one_recipe:  # its attempts may mix recipes, so no other folder may find it
                name = f"{fingerprint(recipe, attempts[0].token)[:16]}-{self.owner}"
        mirror = S3Mirror(self.store, folder, name)
        mirror.hand_over()
        folder.write_job(Job(BACKEND, where=self.where(name), ended=True))  # for `rlgrid reset`
        if earlier and earlier.copy != name and self._is_ours(earlier):
            earlier.erase()
        return mirror

    def share(self, needed: JobFolder) -> str:
        """Make sure that S3 has a finished folder which a job reads, and return its copy's name."""
        earlier = self._recorded(needed)
        if earlier and self._is_ours(earlier) and earlier.has_all_attempts():
            edits = earlier.edits()
            if not edits:
                return earlier.copy
            # Files were edited here, so send a new copy: other folders may rely on the first.
            edited = S3Mirror(self.store, needed, f"edited{fingerprint(edits)[:12]}-{self.owner}")
            edited.manifest.read()
            edited.send()
            return edited.copy
        return self.hand_over(needed, "finished").copy

    def _is_ours(self, mirror: S3Mirror) -> bool:
        return mirror.copy.endswith(self.owner)

    def _recorded(self, folder: JobFolder) -> S3Mirror | None:
        """Return the copy that the folder's record names, if it lies in this store."""
        job = folder.read_job()
        if job and job.where.get("url") == self.store.url:
            return S3Mirror(self.store, folder, job.where.get("copy", ""))
        return None
