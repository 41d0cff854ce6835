"""The steps of every experiment: plan, ask, run, keep the evidence, tell."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import click
import msgspec

from keepwarm.cli.lab import screen
from keepwarm.cli.lab.options import LabOptions
from keepwarm.cli.output import print_json
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.lab import bundle, lessons, plan
from keepwarm.lab.conduct import conduct
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.protocol import Design
from keepwarm.lab.record import Run
from keepwarm.lab.result import LabResult
from keepwarm.lab.target import LabTarget, resolve
from keepwarm.money import parse_usd, to_usd
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.system.loop import on_stop_signals
from keepwarm.wire.document import Json


def run_experiment(options: LabOptions, design_for: Callable[[LabTarget], Design]) -> None:
    target, run = _prepare(options, design_for)
    if options.dry_run and options.as_json:
        print_json(_plan_as_json(run))
        return
    screen.show_plan(run.protocol, options.out, stderr=options.as_json)
    if options.dry_run:
        return
    if not (options.yes or options.simulate):
        _ask()

    result, kept, notes, faults = asyncio.run(_run_and_keep(run, target, options))
    if options.as_json:
        print_json({**result.as_json(), **kept})
    else:
        screen.show_result(result, notes)
    faults += result.analysis.faults
    if run.stopped:
        faults.append(f"the run is incomplete: {run.stopped}")
    elif result.failed and run.protocol.experiment == "control":
        faults.append(f"{len(result.failed)} of {len(result.scores)} calls failed")
    if faults:
        raise KeepwarmError("\n".join(faults))


def _prepare(
    options: LabOptions, design_for: Callable[[LabTarget], Design]
) -> tuple[LabTarget, Run]:
    """Whatever can be found wrong is found here, before anything is spent."""
    settings = load_settings(parse_assignments(options.assignments))
    target = resolve(
        settings,
        url=options.url,
        model=options.model,
        dialect=options.dialect,
        provider_id=options.provider,
        simulate=options.simulate,
    )
    choices = plan.Choices(
        output_cap=options.max_tokens,
        pause_s=options.pause,
        prefix_tokens=options.prefix_tokens,
        prompt_cache_key=options.prompt_cache_key,
        budget_usd=_budget(options.budget),
        maxoutput=settings.maxoutput,
    )
    run = plan.freeze(target, design_for(target), choices)
    if options.out:
        bundle.check_destination(options.out)
    if not options.dry_run:
        target.check_key()
        if options.save and not target.simulated:
            lessons.check_can_save()
    return target, run


def _budget(typed: str | None) -> Decimal | None:
    try:
        return None if typed is None else parse_usd(typed)
    except UsageError as error:
        raise UsageError(f"--budget: {error}") from None


def _plan_as_json(run: Run) -> Json:
    highest = plan.highest_cost(run.protocol)
    return {
        "dry_run": True,
        "most_calls": experiment_for(run.protocol.design).most_calls,
        "highest_cost_usd": None if highest is None else to_usd(highest),
        "protocol_sha256": run.protocol.sha256,
        "protocol": msgspec.to_builtins(run.protocol),
    }


def _ask() -> None:
    with suppress(click.Abort):
        if click.confirm("Send these calls?", err=True):
            return
    raise KeepwarmError("nothing was sent; --yes runs without asking")


async def _run_and_keep(
    run: Run, target: LabTarget, options: LabOptions
) -> tuple[LabResult, Json, list[str], list[str]]:
    """The signal handlers stay until the bundle is written, so a second Ctrl-C cannot lose it."""
    with screen.LiveProgress(run.protocol) as progress:
        task = asyncio.create_task(conduct(run, target, progress))
        on_stop_signals(task.cancel)
        await task
    result = LabResult.of(run)
    kept: Json = {"bundle": None, "bundle_sha256": None, "saved": False}
    notes, faults = [], []
    if options.out:
        try:
            digest = bundle.write(result, options.out, target.key)
            kept |= {"bundle": str(options.out), "bundle_sha256": digest}
            notes.append(f"Bundle: {options.out}, SHA-256 {digest}")
        except (KeepwarmError, OSError) as error:
            faults.append(str(error))
    if options.save and target.simulated:
        notes.append("Not saved: a simulated result says nothing of a real route.")
    elif options.save:
        try:
            kept["saved"], said = lessons.save(result, target)
            (notes if kept["saved"] else faults).append(said)
        except KeepwarmError as error:
            faults.append(str(error))
    return result, kept, notes, faults
