"""Snakemake's plugin for AWS Batch, with an `--aws-batch-tags` that parses.

The plugin has argparse call `dict` on the text. Before the options are read, Snakemake imports
nothing but plugins, so this patch has to be one. It adds no executor: with its hyphen, the name
comes out as that of the plugin itself.
"""

from dataclasses import fields

from snakemake_executor_plugin_aws_batch import Executor, ExecutorSettings, common_settings
from snakemake_interface_common.exceptions import WorkflowError

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


def _parse(words: list[str]) -> dict[str, str]:
    if wrong := [word for word in words if word.find("=") < 1 or "," in word]:
        raise WorkflowError(
            f"aws-batch-tags: {wrong[0]!r} is not of the form KEY=VALUE. Put spaces between tags."
        )
    return dict(word.split("=", 1) for word in words)


def _unparse(tags: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in tags.items()]


(_tags,) = (field for field in fields(ExecutorSettings) if field.name == "tags")
_PARSING = {"nargs": "+", "type": str, "parse_func": _parse, "unparse_func": _unparse}
_tags.metadata = _tags.metadata | _PARSING
