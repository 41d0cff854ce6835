"""`keepwarm cost`: the price of one response."""

from dataclasses import replace
from typing import BinaryIO

import click

from keepwarm.cli.output import json_option, print_json, set_option, warn
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.money import exact_usd, to_usd
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import PROVIDERS, identify
from keepwarm.providers.pricing import how_to_price, price_for
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.text import printable
from keepwarm.wire.reply import LARGEST_REPLY
from keepwarm.wire.saved import read_saved_usage
from keepwarm.wire.usage import Usage


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--model", help="Whose price applies.  [default: the one that the response names]")
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    metavar="NAME",
    help="Who served it.  [default: from the model]",
)
@click.option("--tier", default="", help="The tier written to, such as 1h, if usage does not say.")
@set_option
@json_option
def cost(
    file: BinaryIO,
    model: str | None,
    provider: str | None,
    tier: str,
    assignments: tuple[str, ...],
    as_json: bool,
) -> None:
    """Price a usage object, a whole response or a saved stream, from FILE or standard input."""
    settings = load_settings(parse_assignments(assignments))
    if file.isatty():
        raise UsageError("give a FILE, or pipe a response in")
    try:
        saved = read_saved_usage(file.read(LARGEST_REPLY + 1))
    except KeepwarmError as error:
        raise KeepwarmError(f"{getattr(file, 'name', '<stdin>')}: {error}") from error
    if not (model := printable(model or saved.model)):
        raise UsageError("the input names no model; give --model, such as --model kimi-k3")

    seller = identify(provider_id=provider or "", model=model)
    rules = seller.rules_for(model)
    if tier and tier not in rules.lifetimes:
        raise UsageError(f"--tier: {model} has {' and '.join(rules.lifetimes) or 'no known tiers'}")
    price = price_for(seller, model, settings.prices, assume=False)
    if price is None and saved.usage.charged is not None:
        price = Price(0, 0, 0, 0, 0, "no rates are known")
    if price is None:
        raise KeepwarmError(how_to_price(model))
    usage = rules.interpret(saved.usage, tier)

    if usage.cached is None:
        warn("the usage has no cache field, so all input is priced as uncached; it may cost less")
    if saved.cut_short:
        warn("the stream stops before its end, so these may not be its last counts")
    if saved.model not in ("", model):
        warn(f"the response is from {saved.model}, but it is priced as {model}")
        usage = replace(usage, conditions=usage.conditions._replace(model=""))
    for doubt in price.bill(usage).doubts:
        warn(f"{doubt}; the figure is an estimate")
    (_print_as_json if as_json else _print_as_table)(model, usage, price, seller.subscription)


def _print_as_json(model: str, usage: Usage, price: Price, notional: bool) -> None:
    bill = price.bill(usage)
    print_json(
        {
            "model": model,
            "price_source": price.source,
            "notional": notional,
            "prompt_tokens": usage.prompt,
            "cached_tokens": usage.cached,
            "uncached_tokens": usage.uncached,
            "written_tokens": usage.written,
            "completion_tokens": usage.output,
            **{f"{part}_usd": to_usd(amount) for part, amount in bill.tokens._asdict().items()},
            "fees_usd": to_usd(bill.fees),
            "charged_usd": None if bill.charged is None else to_usd(bill.charged),
            "estimated": bill.estimated,
            "cost_usd": to_usd(bill.total),
        }
    )


def _print_as_table(model: str, usage: Usage, price: Price, notional: bool) -> None:
    bill = price.bill(usage)
    rows = {
        "Cached input": (usage.cached, bill.tokens.cached),
        "Uncached input": (usage.uncached, bill.tokens.uncached),
        "Cache writes": (usage.written, bill.tokens.written),
        "Output": (usage.output, bill.tokens.output),
        "Total": (usage.prompt + usage.output, bill.total),
    }
    for label, (tokens, amount) in rows.items():
        count = "unknown" if tokens is None else f"{tokens:,}"
        click.echo(f"{label:<15}{count:>11} tokens   ${exact_usd(amount)}")
    if bill.charged is not None:
        click.echo("The total is what the reply says it cost.")
    elif bill.fees:
        click.echo(f"The total includes ${exact_usd(bill.fees)} of fees for server tools.")
    caveat = "notional, since a plan has no price per token" if notional else "not an invoice"
    caveat += ", and an estimate" if bill.estimated else ""
    click.echo(f"{model} ({price.source}); {caveat}.")
