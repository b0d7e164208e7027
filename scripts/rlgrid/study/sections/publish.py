from typing import Annotated

from pydantic import Field, StrictBool

from rlgrid.study.sections.values import Count, EpisodeCount, Name, Names, Seconds, Section, Word


class Hub(Section):
    owner: Annotated[Word, Field(pattern=r"^\w[\w.-]*$")] | None = None
    """A user or an organisation. It defaults to the user who is logged in."""
    private: StrictBool = True


class Publish(Section):
    hub: Hub | None = None
    """Upload to the Hugging Face Hub; `{}` takes the defaults. Without it, nothing is uploaded."""
    repo: Name = "{name}-{model}-{env}"
    """How each repository is named. `{name}` is the study's."""
    tags: Names = []
    """Publish only the runs that have all of these tags."""
    envs: Names = ["*"]
    """Publish only these envs or suites; patterns are allowed."""
    exclude_envs: Names = []
    """Leave these envs or suites out; patterns are allowed."""
    finished_only: StrictBool = False
    """Train nothing, and publish the seeds that have finished."""
    episodes: EpisodeCount = 10
    """Each seed plays this many episodes to choose the best, and as many again to be reported."""
    video: StrictBool = True
    """Record replay.mp4, if the trainer can."""
    parallel: Count = 3
    """How many repositories are built and uploaded at a time."""
    timeout: Seconds = 3600.0
    """The time limit of one `evaluate` or `video` command."""
    report_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    """A page about the study, which every card links to."""
    license: Name | None = None
    """The models' licence as the Hub names it, such as mit or apache-2.0."""
    verbatim: Names = []
    """Globs of files to publish byte for byte, even if they hold a local path or a host name."""
