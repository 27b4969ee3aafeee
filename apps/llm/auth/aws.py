"""AWS's request signatures, and assuming a role. botocore signs, and our own client sends."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlencode
from xml.etree import ElementTree

from apps.core.loop import in_turn
from apps.llm.auth.exchange import FORM, Issued, TokenEndpoint

#: The longest that a role can be assumed for by another role.
ROLE_SECONDS = 3600


@cache
def botocore() -> Any:
    """Imports the signer, which is too slow for the event loop."""
    import botocore.auth
    import botocore.awsrequest
    import botocore.credentials
    import botocore.eventstream

    # It logs what it signs, which includes a session's token.
    logging.getLogger("botocore.auth").disabled = True
    return botocore


def signed(
    keys: Sequence[str],
    *,
    service: str,
    region: str,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
) -> dict[str, str]:
    """Adds a signature. `keys` are an access key's id, its secret and perhaps a session's token."""
    aws = botocore()
    request = aws.awsrequest.AWSRequest(method, url, dict(headers), body)
    aws.auth.SigV4Auth(aws.credentials.Credentials(*keys), service, region).add_auth(request)
    return dict(request.headers.items())


async def assume_role(
    keys: Sequence[str], auth: Mapping[str, Any], region: str, sts: TokenEndpoint
) -> Issued:
    form = {
        "Action": "AssumeRole",
        "Version": "2011-06-15",
        "RoleArn": auth["role_arn"],
        "RoleSessionName": "soit",
        "DurationSeconds": ROLE_SECONDS,
        **({"ExternalId": auth["external_id"]} if "external_id" in auth else {}),
    }
    body = urlencode(form).encode()
    headers = await in_turn(
        signed, keys, service="sts", region=region, method="POST", url=sts.url, headers=FORM, body=body
    )
    text = str(await sts.post(body, headers))
    try:
        answer = ElementTree.fromstring(text)  # noqa: S314  Expat bounds the growth of entities.
    except ElementTree.ParseError:
        answer = ElementTree.Element("nothing")
    names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
    return sts.issued([answer.findtext(f".//{{*}}{name}") for name in names], ROLE_SECONDS)
