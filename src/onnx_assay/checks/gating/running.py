"""`gate` and `upgrade`: run the tasks, and hold each result against an earlier one."""

import os
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from onnx_assay import diagnosis, models
from onnx_assay.checks.batch import Job, Results, run_all, side_by_side
from onnx_assay.checks.checking import Folder, check, compare
from onnx_assay.checks.folders import listed
from onnx_assay.checks.gating.baseline import (
    Entry,
    baseline_text,
    entries_in,
    entry_of,
    held_against,
)
from onnx_assay.checks.gating.cache import Cache, links_of
from onnx_assay.checks.gating.config import Task, config_of, read_toml
from onnx_assay.checks.gating.hidden import check_behind_defects
from onnx_assay.checks.report import Gate, Interrupted, Report, Result
from onnx_assay.checks.settings import refuse_unknown
from onnx_assay.core.errors import OptionError
from onnx_assay.core.limits import current_limits
from onnx_assay.subjects import Handle

Tell = Callable[[str], None]


def gate(
    config: str | os.PathLike[str] = "assay.toml",
    *,
    accept: bool = False,
    cache: bool = True,
    jobs: int | None = None,
    repro: Folder = None,
    progress: Tell = lambda text: None,
) -> Report:
    """Run what `config` lists. The report is `ok` unless something is new or worse.

    With `accept`, today's findings and figures become the baseline. While this runs, the process's
    current folder is that of `config`.
    """
    path, width = _config_file(config), side_by_side(jobs)
    stored = read_toml(path)
    if repro is not None:
        diagnosis.refuse_folder(repro)
    with chdir(path.parent):
        found = config_of(stored, path)
        _refuse_twins(found.tasks)
        baseline = found.baseline
        models.refuse_overwrite(baseline, [path.name, *(x for t in found.tasks for x in t.models)])
        if accept and not baseline.absolute().parent.is_dir():
            raise OptionError(f"cannot write {baseline}: its folder does not exist.")
        accepted = _accepted(baseline)
        kept = Cache(found.cache) if cache and found.cache else None
        results, interrupted, reused = _run(found.tasks, kept, width, progress)
        report = _held(found.tasks, results, accepted, interrupted, "gate")
        written = accept and not interrupted and not any(x.refused for x in report.results)
        if written:
            text = baseline_text(map(entry_of, report.results))
            models.write_atomically(baseline, text.encode())
    assert report.gate is not None
    named = (path.parent / baseline).as_posix()
    facts = replace(report.gate, baseline=named, accepted=written, cached=reused)
    return _finished(replace(report, gate=facts), repro)


def upgrade(
    old: str,
    new: str,
    models: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = "assay.toml",
    *,
    cache: bool = True,
    jobs: int | None = None,
    repro: Folder = None,
    progress: Tell = lambda text: None,
    **options: Any,
) -> Report:
    """Say what `new` breaks, what it fixes and what stays, against the subject `old`.

    `models` are files or folders, checked with the `options` of `check`. If it is a gate's TOML
    file, each of its tasks that uses this tool runs with both versions.
    """
    given = [os.fspath(x) for x in (models if isinstance(models, list | tuple) else [models])]  # type: ignore[arg-type]
    width, versions = side_by_side(jobs), [_one_link(old), _one_link(new)]
    if repro is not None:
        diagnosis.refuse_folder(repro)
    if not any(name.endswith(".toml") for name in given):
        refuse_unknown({k: x for k, x in options.items() if k not in check.__annotations__})  # type: ignore[arg-type]
        tasks = [Task("check", (x,), {**options, "on": [versions[1].spec]}) for x in listed(given)]
        before = [replace(x, options={**options, "on": [versions[0].spec]}) for x in tasks]
        return _finished(_upgraded(before, tasks, versions, None, width, progress), repro)
    if len(given) > 1 or options:
        raise OptionError("a TOML file names its own models and options. Give it alone.")
    path = _config_file(given[0])
    stored = read_toml(path)
    versions = [_seen_from(path.parent, link) for link in versions]
    with chdir(path.parent):
        found = config_of(stored, path)
        _refuse_twins(found.tasks)
        tool = versions[0].parts.name
        before, tasks = ([y for x in found.tasks if (y := _with(x, tool, v))] for v in versions)
        if not tasks:
            raise OptionError(f"nothing in {path} uses {tool}.")
        kept = Cache(found.cache) if cache and found.cache else None
        report = _upgraded(before, tasks, versions, kept, width, progress)
    return _finished(report, repro)


def files_read(config: str | os.PathLike[str]) -> list[str]:
    """What a gate's reports must not be written over."""
    path = _config_file(config)
    stored = read_toml(path)
    with chdir(path.parent):
        found = config_of(stored, path)
    names = [str(found.baseline)]
    for task in found.tasks:
        names += [*task.models, *task.options.get("inputs", ()), *task.options.get("expected", ())]
    return [str(path), *(str(path.parent / name) for name in dict.fromkeys(names))]


def _accepted(baseline: Path) -> tuple[Entry, ...]:
    """Even --accept leaves a file that it cannot read, which may be somebody's own."""
    try:
        return entries_in(read_toml(baseline), str(baseline)) if baseline.exists() else ()
    except OptionError as error:
        raise OptionError(f"{error} Mend it, or delete it and run gate --accept.") from None


def _config_file(config: str | os.PathLike[str]) -> Path:
    path = Path(config)
    return path / "assay.toml" if path.is_dir() else path


def _refuse_twins(tasks: Sequence[Task]) -> None:
    """Resolving each subject also refuses a wrong one before any work is done."""
    seen = set()
    for task in tasks:
        specs = ["+".join(link.spec for link in links_of(name)) for name in task.subjects]
        for subject in specs if task.command == "check" else ["a comparison"]:
            if (key := (task.models[-1], task.name, subject)) in seen:
                raise OptionError(
                    f"{task.models[-1]} is listed twice for {subject}. "
                    'Give one of them a name, as in name = "long inputs".'
                )
            seen.add(key)


def _run(
    tasks: Sequence[Task], cache: Cache | None, width: int, progress: Tell
) -> tuple[list[Results], bool, int]:
    """Each task's results, whether Ctrl-C came, and how many tasks the cache answered."""
    progress("reading the cache")
    keys = [cache.key(task) if cache else None for task in tasks]
    found = [cache.get(key) or () if cache and key else () for key in keys]
    due = [index for index, results in enumerate(found) if not results]

    def done(at: int, results: Results) -> None:
        index = due[at]
        found[index] = results
        if cache and (key := keys[index]):
            cache.forget_files()  # One that changed during the run is not what was judged.
            if cache.key(tasks[index]) == key:
                cache.put(key, results)

    _, interrupted = run_all([_job(tasks[index]) for index in due], width, progress, done)
    if cache:
        cache.prune()
    named = [
        tuple(replace(x, name=t.name) for x in each) for t, each in zip(tasks, found, strict=True)
    ]
    return named, interrupted, len(tasks) - len(due)


def _job(task: Task) -> Job:
    function = check_behind_defects if task.command == "check" else compare_files
    bounds = {**asdict(current_limits()), **task.limits}
    return Job(task.models[-1], function, task.models, task.options, bounds)


def compare_files(before: str, after: str, **options: Any) -> Report:
    """The second model keeps the name that it was given, whatever the system's separator."""
    report = compare(before, after, **options)
    return replace(report, results=(replace(report.results[0], subject=after), *report.results[1:]))


def _held(
    tasks: Sequence[Task],
    found: Sequence[Results],
    accepted: Sequence[Entry],
    interrupted: bool,
    command: str,
) -> Report:
    slacks = [task.slack for task, results in zip(tasks, found, strict=True) for _ in results]
    results, gone = held_against([x for each in found for x in each], slacks, accepted)
    labels = tuple(dict.fromkeys(task.models[-1] for task in tasks))
    facts = Gate(gone=() if interrupted else gone, tasks=len(tasks))
    return Report(results, command, labels, interrupted=interrupted, gate=facts)


def _finished(report: Report, repro: Folder) -> Report:
    if report.interrupted:
        raise Interrupted(report)
    if repro is None:
        return report
    return replace(report, results=tuple(_with_folder(x, repro) for x in report.results))


def _with_folder(result: Result, repro: str | os.PathLike[str]) -> Result:
    """From the files that the result holds, since it may come from the cache."""
    if not result.attachment or not result.standing or not result.standing.fails:
        return result
    if not result.attachment.files:
        warning = "its reproducer is too large to keep. Run check with --repro for it"
        return replace(result, warnings=(*result.warnings, warning))
    name = "-".join([Path(result.model or "").stem, *result.passes[:1]])
    folder = diagnosis.write_files(result.attachment.contents(), repro, name)
    return replace(result, reproducer=str(folder))


def _one_link(name: str) -> Handle:
    link, *more = links_of(name)
    if more:
        raise OptionError(f"{name} is a chain. Name the one tool that is upgraded.")
    return link


def _seen_from(folder: Path, link: Handle) -> Handle:
    """Its environment was named from the current folder."""
    python = Path(link.parts.python)
    if not link.parts.python or not python.exists() or folder.samefile("."):
        return link
    return _one_link(str(replace(link.parts, python=str(python.absolute()))))


def _with(task: Task, tool: str, version: Handle) -> Task | None:
    """With only the subjects that use the tool, each keeping its own variant and passes."""

    def spelled(link: Handle) -> str:
        if link.parts.name != tool:
            return link.spec
        parts = version.parts
        if parts.name == tool and link.adapter:
            options = tuple(dict.fromkeys([*link.parts.options, *parts.options]))
            off = (*link.parts.off, *parts.off)
            parts = replace(parts, variant=link.parts.variant, options=options, off=off)
            parts = replace(parts, accuracy=parts.accuracy or link.parts.accuracy)
        return str(parts)

    chains = [links_of(name) for name in task.subjects]
    on = ["+".join(map(spelled, x)) for x in chains if any(y.parts.name == tool for y in x)]
    options = {**task.options, "on": on if task.command == "check" else "".join(on)}
    return replace(task, options=options) if on else None


def _upgraded(
    before: Sequence[Task],
    after: Sequence[Task],
    versions: Sequence[Handle],
    cache: Cache | None,
    width: int,
    progress: Tell,
) -> Report:
    found, interrupted, reused = _run([*before, *after], cache, width, progress)
    old, new = found[: len(before)], found[len(before) :]
    accepted = []
    for index, (one, other) in enumerate(zip(before, after, strict=True)):
        specs = (
            ["+".join(x.spec for x in links_of(name)) for name in t.subjects] for t in (one, other)
        )
        renamed = dict(zip(*specs, strict=True))
        for result in old[index]:
            entry = entry_of(result)
            accepted.append(replace(entry, subject=renamed.get(entry.subject, entry.subject)))
        if not old[index] or any(result.refused for result in old[index]):
            new[index] = old[index]  # Nothing can be said of a change.
    report = _held(after, new, accepted, interrupted, "upgrade")
    assert report.gate is not None
    first, second = (f"{link.name} {link.version}".strip() for link in versions)
    if first == second:
        first, second = (link.spec for link in versions)
    facts = replace(report.gate, old=first, new=second, cached=reused, tasks=len(found))
    return replace(report, gate=facts)
