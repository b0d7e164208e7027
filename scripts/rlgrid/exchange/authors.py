"""All that could tell who has made a study's runs: folders, addresses and names."""

import getpass
import re
import socket
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import rlgrid
from rlgrid.runs import commits

HOME = r"/(?:home|Users)/(\w[\w.-]*)"
ABOVE_HOMES = {"/", "/home", "/Users"}
GENERIC_NAMES = {"root", "user", "ubuntu", "admin", "runner", "ec2-user", "jovyan", "localhost"}
GENERIC_NAMES |= {"github.com", "gitlab.com", "bitbucket.org", "noreply", "mail", "info"}
SHORTEST_NAME = 3
REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+/|[:/])(?P<owner>[^/]+)/.+")


@dataclass
class Authors:
    projects: list[str] = field(default_factory=list)  # our folder with the code, and colleagues'
    home: list[str] = field(default_factory=list)  # ours, if it is not just /
    addresses: list[str] = field(default_factory=list)  # of git's remotes, and of e-mail
    names: dict[str, str] = field(default_factory=dict)  # each with whose it is, as "a user's"


def find_authors(
    project: Path,
    code: Iterable[Path],
    root: Path,
    runs_roots: set[str],
    hosts: set[str],
    runs_commits: set[str],
) -> Authors:
    """`project` holds the `code` and the study folder `root`. Runs came from `runs_roots`."""
    folders = {folder for path in code for folder in path.parents}
    clones = {root, *(folder for folder in folders if (folder / ".git").exists())}
    subfolder = str(root).removeprefix(str(project))
    projects = {str(project), str(project.resolve())}
    projects |= {other.removesuffix(subfolder) for other in runs_roots}
    homes = re.findall(HOME, " ".join([*runs_roots, str(root), str(Path.home())]))
    people = {person for clone in clones for person in commits.people(clone, runs_commits)}
    urls = {url for clone in clones for url in commits.remotes(clone)}
    remotes = [re.sub(r"(\.git)?/?$", "", url, count=1) for url in urls]
    repositories = ["/".join(re.split("[/:]", url)[-2:]) for url in remotes]  # as lab/project

    names = dict.fromkeys(_names_of_people(people), "a git author's")
    names |= dict.fromkeys(_names_in_remotes(remotes), "a git remote's")
    names |= dict.fromkeys([getpass.getuser(), Path.home().name, *homes], "a user's")
    for host in [socket.gethostname(), *hosts]:
        names |= dict.fromkeys([host, host.partition(".")[0]], "a host's")
    return Authors(
        sorted(projects - ABOVE_HOMES - {""}),
        sorted({str(Path.home())} - ABOVE_HOMES),
        [*remotes, *repositories, *(person for person in people if "@" in person)],
        {name: whose for name, whose in sorted(names.items()) if _tells_someone(name)},
    )


def _names_of_people(people: Iterable[str]) -> Iterator[str]:
    """Yield each name, whole and word by word, and the user of each e-mail address."""
    for person in people:
        if "@" in person:
            yield person.partition("@")[0].rpartition("+")[2]  # GitHub's are 123+user@...
            continue
        for name in {person, _without_accents(person)}:
            yield name
            for word in re.findall(r"\w+", name):
                # In lower case it is sought in any case, which would not do for Max or Will.
                yield word.title() if word.lower() in _ordinary_words() else word.lower()


def _without_accents(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@cache
def _ordinary_words() -> set[str]:
    """Return the words of rlgrid's own source, as a sample of what any program may say."""
    sources = Path(rlgrid.__file__).parent.rglob("*.py")
    return set(re.findall("[a-z]+", " ".join(path.read_text("utf-8").lower() for path in sources)))


def _names_in_remotes(remotes: Iterable[str]) -> Iterator[str]:
    for remote in filter(None, map(REMOTE.fullmatch, remotes)):
        if remote["host"].strip("."):  # or else it is a relative path
            yield from remote.group("host", "owner")


def _tells_someone(name: str) -> bool:
    return len(name) >= SHORTEST_NAME and name.lower() not in GENERIC_NAMES
