"""The name by which a study folder knows its Batch jobs, on an ordinary disk."""

import shutil

from harness import wait_until
from rlgrid.backends.batch.ownership import TOKEN, become_owner, owner
from rlgrid.files import fingerprint, write_text


def test_a_folder_keeps_the_name_that_an_earlier_release_gave_it(tmp_path):
    write_text((root := tmp_path / "study") / TOKEN, "token")
    name = fingerprint("token", (root / "results").stat().st_ino)[:16]
    copy = shutil.copytree(root, tmp_path / "copy")
    assert owner(root) == become_owner(root) == owner(root) == name != become_owner(copy)


def test_a_chmod_and_the_results_of_a_copy_leave_the_name_as_it_is(tmp_path):
    name = become_owner(root := tmp_path / "study")
    changed = (root / TOKEN).stat().st_ctime_ns
    wait_until(lambda: (root / TOKEN).chmod(0o660) or (root / TOKEN).stat().st_ctime_ns > changed)
    copy = shutil.copytree(root, tmp_path / "copy")
    assert become_owner(copy) != name == owner(root)
    shutil.copytree(copy, root, dirs_exist_ok=True)
    assert owner(root) == name
