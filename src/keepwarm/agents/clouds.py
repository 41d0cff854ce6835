"""The clouds that sell Claude, and the variables by which Claude Code and the SDKs reach them."""

import configparser
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import route_to
from keepwarm.control.spec import NEEDS_BOTOCORE, Route
from keepwarm.errors import KeepwarmError
from keepwarm.wire.endpoints import vertex_host

Variables = Mapping[str, object]

FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_SECOND_REGION = "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"
_HOST_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}")


@dataclass(frozen=True)
class Cloud:
    name: str
    """That of its route."""
    provider: str
    flag: str
    """Its word in `CLAUDE_CODE_USE_...`."""
    base_url: str
    """The variable that moves it."""
    own_url: Callable[[Variables], str]
    marks: tuple[str, ...] = ()
    """Other variables that only its users set."""
    aws_key: str = ""
    """On AWS, the variable for a key that takes the place of a signature."""

    def is_chosen(self, variables: Variables) -> bool:
        """Whether Claude Code would use it."""
        return is_on(variables, f"CLAUDE_CODE_USE_{self.flag}")

    def is_mentioned(self, variables: Variables) -> bool:
        """Whether a program that is built on an SDK may."""
        named = any(_text(variables, name) for name in (self.base_url, *self.marks))
        return named or self.is_chosen(variables)

    def signs(self, variables: Variables) -> bool:
        skipped = is_on(variables, f"CLAUDE_CODE_SKIP_{self.flag}_AUTH")
        return bool(self.aws_key) and not _text(variables, self.aws_key) and not skipped

    def route(self, variables: Variables, given: Route | None = None) -> Route:
        """`given` is what `--route` put in its place."""
        if given is None:
            _check_regions(self, variables)
            url = _text(variables, self.base_url) or self.own_url(variables)
            given = replace(route_to(url, otherwise_named=self.name), name=self.name)
        if self.signs(variables) and not find_spec("botocore"):
            raise KeepwarmError(NEEDS_BOTOCORE)
        return replace(given, provider=self.provider)

    def moved_to(self, url: str, variables: Variables) -> dict[str, str]:
        """Foundry's clients refuse a resource beside a base URL, so that one becomes empty."""
        in_the_way = self.name == "foundry" and _text(variables, FOUNDRY_RESOURCE)
        return {self.base_url: url} | ({FOUNDRY_RESOURCE: ""} if in_the_way else {})


def is_on(variables: Variables, name: str) -> bool:
    return _text(variables, name).lower() not in ("", "0", "false", "no", "off")


def _text(variables: Variables, name: str) -> str:
    value = variables.get(name)
    return "" if value is None else str(value).strip()


def _label(name: str, value: str) -> str:
    """It becomes part of a host's name, which must stay the cloud's own."""
    if not _HOST_LABEL.fullmatch(value):
        raise KeepwarmError(f"{name} must be set, to letters, digits and '-' only")
    return value


def _aws_region(variables: Variables) -> str:
    named = _text(variables, "AWS_REGION") or _text(variables, "AWS_DEFAULT_REGION")
    return _label("AWS_REGION", named or _region_of_profile(variables) or "us-east-1")


def _region_of_profile(variables: Variables) -> str:
    home = Path(_text(variables, "HOME") or Path.home())
    path = Path(_text(variables, "AWS_CONFIG_FILE") or home / ".aws/config").expanduser()
    profile = _text(variables, "AWS_PROFILE") or "default"
    config = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        config.read(path, "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise Problem(f"{path} cannot be read", "mend it, or set AWS_REGION") from error
    sections = (f"profile {profile}", profile)
    return next(filter(None, (config.get(name, "region", fallback="") for name in sections)), "")


def _check_regions(cloud: Cloud, variables: Variables) -> None:
    """Only a signature tells the proxy which region a request is meant for."""
    second = _text(variables, _SECOND_REGION) if _text(variables, _BEDROCK_KEY) else ""
    if cloud.name == "bedrock" and second and second != _aws_region(variables):
        raise Problem(
            "with a Bedrock API key, keepwarm reaches one region", f"unset {_SECOND_REGION}"
        )


def _bedrock_url(variables: Variables) -> str:
    if private := _text(variables, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"):
        return private
    region = _aws_region(variables)
    fips = "-fips" if is_on(variables, "AWS_USE_FIPS_ENDPOINT") else ""
    return f"https://bedrock-runtime{fips}.{region}.amazonaws.com"


def _mantle_url(variables: Variables) -> str:
    return f"https://bedrock-mantle.{_aws_region(variables)}.api.aws/anthropic"


def _platform_url(variables: Variables) -> str:
    return f"https://aws-external-anthropic.{_aws_region(variables)}.api.aws"


def _vertex_url(variables: Variables) -> str:
    location = _label("CLOUD_ML_REGION", _text(variables, "CLOUD_ML_REGION") or "us-east5")
    return f"https://{vertex_host(location)}/v1"


def _foundry_url(variables: Variables) -> str:
    resource = _label(FOUNDRY_RESOURCE, _text(variables, FOUNDRY_RESOURCE))
    return f"https://{resource}.services.ai.azure.com/anthropic"


CLOUDS = (
    Cloud(
        "bedrock", "bedrock", "BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", _bedrock_url,
        marks=(_BEDROCK_KEY,), aws_key=_BEDROCK_KEY,
    ),
    Cloud(
        "mantle", "bedrock", "MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", _mantle_url,
        marks=(_BEDROCK_KEY,), aws_key=_BEDROCK_KEY,
    ),
    Cloud(
        "aws", "aws", "ANTHROPIC_AWS", "ANTHROPIC_AWS_BASE_URL", _platform_url,
        marks=("ANTHROPIC_AWS_WORKSPACE_ID",), aws_key="ANTHROPIC_AWS_API_KEY",
    ),
    Cloud(
        "vertex", "vertex", "VERTEX", "ANTHROPIC_VERTEX_BASE_URL", _vertex_url,
        marks=("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"),
    ),
    Cloud(
        "foundry", "foundry", "FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", _foundry_url,
        marks=(FOUNDRY_RESOURCE,),
    ),
)  # fmt: skip
