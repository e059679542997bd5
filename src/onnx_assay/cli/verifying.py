"""The commands that give a verdict."""

from typing import Any

import click

from onnx_assay.cli.options import (
    PATH,
    input_options,
    judging_options,
    report_options,
    timeout_option,
)


@click.command(
    epilog="""\b
Examples:
  onnx-assay check model.onnx
  onnx-assay check model.onnx --on ort:basic --on onnxslim+openvino
  onnx-assay check model.onnx --shape x=1x3x640x640 --json report.json"""
)
@click.argument("model", type=PATH)
@click.option(
    "--on", multiple=True, metavar="SUBJECT", help="A runtime or a transform.  [default: ort]"
)
@input_options
@judging_options
@timeout_option
@report_options
def check(model: str, on: tuple[str, ...], inputs: tuple[str, ...], **options: Any) -> None:
    """Is the model computed correctly?"""
    from onnx_assay import checks, models, subjects
    from onnx_assay.cli.reporting import deliver, report_files

    # The workers start now, and load their tools while the model is read.
    handles = [subjects.resolve(name, timeout=options["timeout"]) for name in on or ["ort"]]
    source = models.read(model)
    files = report_files(options, [model, source, *inputs])
    deliver(lambda tell: checks.check(source, handles, inputs, progress=tell, **options), files)


@click.command(
    epilog="""\b
Examples:
  onnx-assay compare model.onnx optimised.onnx
  onnx-assay compare model.onnx optimised.onnx --no-run"""
)
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option("--no-run", is_flag=True, help="Stop after the proof and the diff.")
@input_options
@judging_options
@report_options
def compare(before: str, after: str, no_run: bool, inputs: tuple[str, ...], **options: Any) -> None:
    """Do two models mean the same?"""
    from onnx_assay import checks, models
    from onnx_assay.cli.reporting import deliver, report_files

    pair = models.read(before), models.read(after)
    files = report_files(options, [before, after, *pair, *inputs])
    deliver(
        lambda tell: checks.compare(*pair, inputs, run=not no_run, progress=tell, **options), files
    )


@click.command()
@click.argument("stored", metavar="FILE.json|DIR", type=PATH)
@report_options
def report(stored: str, **options: Any) -> None:
    """Show a stored report or campaign."""
    from onnx_assay.checks import Report
    from onnx_assay.cli.reporting import deliver, report_files

    files = report_files(options, [stored])
    deliver(lambda _: Report.load(stored), files)


COMMANDS = [check, compare, report]
