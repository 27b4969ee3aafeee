"""Reads what Sigstore bundles claim. Checking who signed them is left to `gh attestation verify`."""

import base64
import json
from dataclasses import dataclass
from typing import Any

from apps.core.data.decoding import decode


@dataclass(frozen=True)
class Claim:
    #: Each is a name and a digest.
    subjects: list[tuple[str, str]]
    #: For a provenance attestation: the ref and the commit that were built.
    source: tuple[str, str] | None = None
    sbom: Any = None


def claims_in(data: bytes) -> list[Claim]:
    """Parses one bundle, or one a line as `gh attestation download` writes them. Raises if it is not."""
    text = decode(data).strip()
    claims: list[Claim] = []
    decoder = json.JSONDecoder()
    try:
        while text or not claims:
            bundle, end = decoder.raw_decode(text)
            claims.append(_claim_of(json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))))
            text = text[end:].lstrip()
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("It is not a bundle.") from error
    return claims


def _claim_of(statement: Any) -> Claim:
    subjects = [(str(one["name"]), f"sha256:{one['digest']['sha256']}") for one in statement["subject"]]
    if not subjects:
        raise ValueError("It is about nothing.")
    if statement["predicateType"] == "https://slsa.dev/provenance/v1":
        build = statement["predicate"]["buildDefinition"]
        ref = build["externalParameters"]["workflow"]["ref"]
        return Claim(subjects, source=(ref, build["resolvedDependencies"][0]["digest"]["gitCommit"]))
    if statement["predicateType"].startswith("https://slsa.dev/provenance/"):
        return Claim(subjects, source=("an unknown ref", "an unknown commit"))
    if statement["predicateType"].startswith("https://spdx.dev/Document"):
        return Claim(subjects, sbom=dict(statement["predicate"]))
    return Claim(subjects)
