"""The command that runs a campaign."""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from onnx_assay.cli.options import PATH, complete_subject, report_options

if TYPE_CHECKING:
    from onnx_assay.checks import Report

_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LOG_SECONDS = 10


def _seconds(_: click.Context, __: click.Parameter, text: str) -> float:
    part = r"(\d+\.?\d*|\.\d+)\s*(sec|min|[smhd]|$)\s*"
    text = text.strip().lower()
    parts = re.findall(part, text)
    # A bare number after another part, as in 1h30, could be minutes or seconds.
    if not re.fullmatch(f"({part})+", text) or (len(parts) > 1 and not parts[-1][1]):
        raise click.BadParameter(f"{text!r} is not a time such as 90s, 10m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name for text in given for name in re.split(r"[,\s]+", text) if name]


@click.command(
    epilog="""\b
Examples:
  onnx-assay fuzz --on ort --on onnxslim --dir campaign --time 10m
  onnx-assay fuzz --on py:my_passes:fuse --ops Conv,Pad --dir campaign
  onnx-assay fuzz --on ort,python=new/bin/python --dir campaign --replay"""
)
@click.option(
    "--on",
    multiple=True,
    metavar="SUBJECT",
    shell_complete=complete_subject,
    help="A runtime or a transform.",
)
@click.option(
    "--dir", "folder", required=True, type=PATH, help="A new folder, or a campaign to resume."
)
@click.option(
    "--time", "seconds", default="10m", show_default=True, callback=_seconds, help="For this run."
)
@click.option("--count", type=int, metavar="N", help="Stop after this many models.")
@click.option("--jobs", type=int, metavar="N", help="Local workers.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster and not a local one.")
@click.option(
    "--from", "sources", multiple=True, type=PATH, metavar="MODEL", help="Also mutate its pieces."
)
@click.option(
    "--ops",
    "operators",
    multiple=True,
    callback=_names,
    metavar="LIST",
    help="Every model holds one of these operators.",
)
@click.option("--opset", type=int, metavar="N", help="Every model is in this opset.")
@click.option("--seed", type=int, help="Campaigns with different seeds try different models.")
@click.option(
    "--timeout",
    type=float,
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="For one call of a subject.",
)
@click.option("--replay", is_flag=True, help="Try the stored findings, to see which are fixed.")
@click.option("--remake", type=int, metavar="SEED", help="Write the model of this seed, and stop.")
@report_options
def fuzz(
    on: tuple[str, ...], folder: str, replay: bool, remake: int | None, **options: Any
) -> None:
    """Generate models, and keep the defects that they show."""
    if remake is None and not on:
        raise click.UsageError("Name a subject with --on, such as --on ort.")
    if remake is not None and replay:
        raise click.UsageError("Give --replay or --remake, and not both.")
    from onnx_assay import fuzz as campaigns
    from onnx_assay.cli.reporting import deliver, report_files

    files = report_files(options, [*options["sources"], f"{folder}/campaign.json"])
    if remake is not None:
        click.echo(campaigns.remake(folder, remake))
    elif replay:
        timeout = options["timeout"]
        deliver(lambda tell: campaigns.replay(folder, on, timeout=timeout, progress=tell), files)
    else:
        deliver(partial(_run, folder, on, options), files)


def _run(
    folder: str, on: tuple[str, ...], options: dict[str, Any], tell: Callable[[str], None]
) -> "Report":
    from onnx_assay.fuzz import Progress, run_campaign

    logged, errors = time.monotonic(), 0

    def show(progress: Progress) -> None:
        nonlocal logged, errors
        tell(str(progress))
        errors = progress.errors
        # A log has no progress bar, and a long run must still show that it is alive.
        if not sys.stderr.isatty() and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            click.echo(str(progress), err=True)

    report = run_campaign(folder, on, progress=show, **options)
    if errors:
        text = f"warning: onnx-assay itself failed on {errors} models. See {folder}/errors.log."
        click.echo(text, err=True)
    return report
