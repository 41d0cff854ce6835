"""Made-up passwords, wherever people put them, through each way in which text is shown."""

import json
import os
import random
import string
import subprocess

import pytest
from click.testing import CliRunner

import keepwarm
from keepwarm.cli import main
from keepwarm.simulator import Simulator
from keepwarm.why.excerpts import excerpts
from keepwarm.why.shapes import shape_of
from tests.support.systems import windows_lacks
from tests.why.test_culprits import FILLER, summaries, turn
from tests.why.test_verdict import KEEPWARM, RULES, converse

NAMED = [
    "DB_PASSWORD={}",
    "export STRIPE_KEY='{}'",
    "PGPASS={} psql shop",
    "SMTP={}",
    "redis://:{}@cache:6379/0",
    "postgres://ann:{}@db/shop",
    "https://example.com/hook?code={}",
    "mysql -u root -p{} shop",
    "sshpass -p {} ssh build",
    "curl -u ann:{} https://example.com",
    "deploy --api-token {}",
    "Server=db;User Id=sa;Pwd={};",
    '  "clientSecret": "{}",',
    "<password>{}</password>",
    "Authorization: Basic {}",
    "Cookie: sid={}",
    "machine example.com login ann password {}",
    "CREATE USER ann IDENTIFIED BY '{}';",
    "The staging password is {}.",
    "Use {} as the passphrase.",
    "Use {} as the API key.",
    "Sign in as ann with {} today",
    "| admin | PIN | {} |",
]
UNNAMED = [
    "{}",
    "Get in as ann with {} today",
    "Clave: {}",
    "| ann | {} |",
    "connect('ann', '{}')",
]


def made_up_word(rng):
    """Of letters that no other text here has in a row."""
    return "".join(rng.choice("zqxjv") + rng.choice("aeiou") for _ in range(rng.randint(3, 5)))


def strong(rng):
    printable = string.ascii_letters + string.digits + string.punctuation
    return rng.choice(
        [
            f"{made_up_word(rng).title()}{rng.randint(10, 2030)}!",
            f"{made_up_word(rng)}@{made_up_word(rng)}",
            f"{made_up_word(rng)}-{rng.randint(1000, 9999)}",
            "Z7" + "".join(rng.choices(printable, k=rng.randint(8, 40))),
            "Z7" + "".join(rng.choices(string.ascii_letters + "+/", k=rng.randint(16, 200))),
        ]
    )


def any_password(rng):
    words = [made_up_word(rng) for _ in range(3)]
    plain = [words[0], " ".join(words), "-".join(words), str(rng.randrange(10**7, 10**12))]
    return rng.choice([strong(rng), rng.choice(plain)])


def shown_of(rng, form, passwords):
    lead = "and so on " * rng.choice([0, 0, 3, 6, 50])
    old, new = excerpts(*([lead + form.format(one)] for one in passwords))
    return old[0], new[0]


def leaks(passwords, text):
    return [one for one in passwords for n in range(len(one) - 4) if one[n : n + 5] in text]


@pytest.mark.parametrize("form", NAMED + UNNAMED)
def test_no_password_reaches_a_log_whatever_it_looks_like(form):
    rng = random.Random(form)
    for _ in range(200):
        passwords = any_password(rng), any_password(rng)
        old, new = shown_of(rng, form, passwords)
        assert not leaks(passwords, shape_of(old, new) + shape_of(new, old))


@pytest.mark.parametrize("form", NAMED + UNNAMED)
def test_a_terminal_shows_no_password_that_is_named_or_unlike_a_word(form):
    rng, make = random.Random(form), any_password if form in NAMED else strong
    for _ in range(200):
        passwords = make(rng), make(rng)
        if "://" in form:
            passwords = [one.replace(" ", "%20") for one in passwords]
        assert not leaks(passwords, "\n".join(shown_of(rng, form, passwords)))


def told(turn):
    """Nothing marks these as passwords, so only the rule for logs can hide them."""
    return f"Get in with {['zaqixo', 'vujezo'][turn]} today\n{RULES}"


def test_an_assertion_a_pipe_and_json_get_the_shape():
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        converse(warm.url, ["Hello", "Go on"], told)
        piped, as_json = (CliRunner().invoke(main, ["why", *f]).stdout for f in ([], ["--json"]))
    for text in (repr(warm.misses()), piped, as_json):
        assert "[3 words] [1 changed word] [1 word]" in text
        assert not leaks(["zaqixo", "vujezo"], text)


@windows_lacks("pseudo-terminals")
@pytest.mark.parametrize(
    ("flags", "ci", "shows_words"), [([], "", True), ([], "true", False), (["--json"], "", False)]
)
def test_only_the_users_own_terminal_gets_the_words(flags, ci, shows_words):
    screen, terminal = os.openpty()
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        converse(warm.url, ["Hello", "Go on"], told)
        environment = {**os.environ, "CI": ci}
        subprocess.run([KEEPWARM, "why", *flags], stdout=terminal, env=environment, check=True)
    shown = os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    assert ("+ Get in with vujezo today" in shown) == shows_words
    assert ("[1 changed word]" in shown) != shows_words


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize(
    "body",
    [
        lambda secret: turn("Hello", system=f"Get in with {secret}\n{FILLER}"),
        lambda secret: turn(f"Get in with {secret}", "ok", FILLER),
        lambda secret: turn("Hello") | {"mcp_servers": [{"name": secret}]},
        lambda secret: turn("Hello") | {"tools": [{"name": "sql", "description": secret}]},
    ],
    ids=["system", "message", "setting", "tool"],
)
def test_check_gives_a_log_no_secret(tmp_path, body, flags):
    secrets = "zaqixo 9f86d081884c7d659a2feaa0c55ad015", "vujezo 6302601e39c0461a8e1b5775af36ae7f"
    paths = [tmp_path / "first.json", tmp_path / "next.json"]
    for path, secret in zip(paths, secrets, strict=True):
        path.write_text(json.dumps(body(secret)))
    done = CliRunner().invoke(main, ["check", *map(str, paths), *flags], catch_exceptions=False)
    assert done.exit_code == 1
    assert not leaks(secrets, done.output)


async def test_the_url_that_instructions_came_from_is_not_given_as_their_name():
    system = "Instructions from: https://example.com/rules.md?code=zaqixo\nUse {}."
    first = turn(FILLER, system=system.format("tabs"))
    second = turn(FILLER, "ok", "Go on.", system=system.format("spaces"))
    assert await summaries("opencode", first, second) == [["an instruction file changed"]]
