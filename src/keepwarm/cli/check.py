"""`keepwarm check`: how well a request caches."""

from typing import BinaryIO

import click

from keepwarm.check import verdict
from keepwarm.check.prompt import SavedRequest
from keepwarm.check.saved import SOME_CLAUDE, cloud_of, read_saved_request
from keepwarm.cli.output import json_option, may_be_logged, print_json, set_option
from keepwarm.engine.settings import Settings
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.providers.catalog import PROVIDERS, identify
from keepwarm.providers.pricing import price_for
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.wire.compression import LARGEST_BODY


@click.command()
@click.argument("request", type=click.File("rb"))
@click.argument("following", metavar="[NEXT]", type=click.File("rb"), required=False)
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    metavar="NAME",
    help="Whose rules and prices apply.  [default: from the model]",
)
@click.option("--model", default="", help="The model, where the URL names it and not the body.")
@set_option
@json_option
def check(
    request: BinaryIO,
    following: BinaryIO | None,
    provider: str | None,
    model: str,
    assignments: tuple[str, ...],
    as_json: bool,
) -> None:
    """Judge how well the body in REQUEST caches, and how much of it the body in NEXT reuses.

    It exits with 1 if NEXT breaks the prefix. Nothing is sent. A file named - is standard input.
    """
    if request is following:
        raise UsageError("only one of the two requests can come from standard input")
    settings = load_settings(parse_assignments(assignments))
    first = _read(request, provider, model, settings)
    second = _read(following, provider, model, settings) if following else None
    result = verdict.judge(first, second, settings, shows_words=not (as_json or may_be_logged()))
    if as_json:
        print_json(verdict.as_json(result))
    else:
        click.echo("\n".join(verdict.in_words(result)))
    if first.model == SOME_CLAUDE:
        click.echo("The body names no model. For its minimum and price, give --model.", err=True)
    if result.comparison and result.comparison.broken:
        click.get_current_context().exit(1)


def _read(file: BinaryIO, provider: str | None, model: str, settings: Settings) -> SavedRequest:
    try:
        request = read_saved_request(file.read(LARGEST_BODY + 1), model)
    except KeepwarmError as error:
        raise KeepwarmError(f"{getattr(file, 'name', '<stdin>')}: {error}") from error
    seller = identify(provider_id=provider or cloud_of(request), model=request.outline.model)
    return SavedRequest(request, seller, price_for(seller, request.outline.model, settings.prices))
