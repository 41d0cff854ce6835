"""A request that is signed for AWS leaves as its sender's, or not at all. So do its probes."""

import json
import re

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.proxy import chat, running
from tests.support.systems import add_program
from tests.support.upstream import HIT

SHELL, SAME_ACCOUNT, OTHER_ACCOUNT = (f"ASIA{key:A<16}" for key in ("QQ", "QQAAAAAAAB", "RR"))
CLAUDE, PROGRAM = "claude-cli/2.1.358", "Boto3/1.45"


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    """With a key in the shared file, or with one that is issued to each program, as by SSO."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config := tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))

    def log_in(key, *, issued=False):
        fields = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "x", "SessionToken": "y"}
        (tmp_path / "key").write_text(json.dumps(fields | {"Expiration": "2100-01-01T00:00:00Z"}))
        kept = f"aws_access_key_id = {key}\naws_secret_access_key = x\naws_session_token = y"
        issuer = add_program(tmp_path / "issuer", f"print(open({str(tmp_path / 'key')!r}).read())")
        process = f'credential_process = "{issuer}"'
        config.write_text(f"[default]\n{process if issued else kept}")

    return log_in


async def post_signed(proxy, key, user_agent=PROGRAM):
    url, body = f"{proxy.url}/chat/completions", json.dumps(chat(salt=key)).encode()
    request = AWSRequest("POST", url, {"User-Agent": user_agent, "X-Session-Id": key}, body)
    SigV4Auth(Credentials(key, "x", "y"), "bedrock", "us-east-1").add_auth(request)
    return await proxy.post(body, headers=dict(request.headers))


def signers(upstream):
    return [re.findall(r"Credential=(\w+)", one.head.decode())[0] for one in upstream.received]


@pytest.mark.parametrize("issued", [False, True], ids=["kept", "issued"])
@pytest.mark.parametrize("agent", ["claude", ""])
async def test_another_key_is_refused_unless_it_is_of_the_same_login(
    upstream, log_in, agent, issued
):
    log_in(SHELL, issued=issued)
    async with running(upstream.url, spec={"secret": "s", "agent": agent}) as proxy:
        for sender in [(OTHER_ACCOUNT, CLAUDE), (OTHER_ACCOUNT, PROGRAM), (SAME_ACCOUNT, PROGRAM)]:
            status, body = await post_signed(proxy, *sender)
            assert status == 403 and b"will not change who pays" in body
        await proxy.idle(290)
        assert upstream.received == []
        status, _ = await post_signed(proxy, SAME_ACCOUNT, CLAUDE)
        assert status == (200 if agent and issued else 403)
        assert await post_signed(proxy, SHELL) == (200, HIT)


async def test_after_a_login_to_another_account_each_probe_is_still_its_senders(upstream, log_in):
    async with running(upstream.url, spec={"secret": "s"}) as proxy:
        for key in (SHELL, OTHER_ACCOUNT):
            log_in(key)
            assert await post_signed(proxy, key) == (200, HIT)
            await proxy.idle(5)
        await proxy.idle(290)
    assert signers(upstream) == [SHELL, OTHER_ACCOUNT] * 2
