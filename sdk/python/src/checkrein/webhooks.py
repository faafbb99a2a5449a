"""Checking that a webhook came from the server, by the Standard Webhooks scheme."""

import base64
import hmac
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .errors import BadSignature

TOLERANCE_SECONDS = 300


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> dict[str, Any]:
    """Gives the payload if the request's `headers` sign the raw `body`, and are recent."""
    if not hasattr(headers, "items"):
        raise TypeError("pass the request's headers, which sign the delivery's id and time too")
    if not (key := _key(secret)):
        raise BadSignature("the webhook secret is empty, so anyone could sign")
    found = {name.lower(): value for name, value in headers.items()}
    id, sent_at = found.get("webhook-id", ""), found.get("webhook-timestamp", "")
    if not (id and re.fullmatch("[0-9]{1,12}", sent_at)):
        raise BadSignature("the webhook lacks a `webhook-id` or a `webhook-timestamp`")
    raw = _bytes(body) if isinstance(body, str) else body
    expected = b"v1," + base64.b64encode(
        hmac.digest(key, _bytes(f"{id}.{sent_at}.") + raw, "sha256")
    )
    signatures = _bytes(found.get("webhook-signature", "")).split()
    if not any(hmac.compare_digest(expected, signature) for signature in signatures):
        raise BadSignature("the webhook's signature does not match")
    if abs(time.time() - int(sent_at)) > TOLERANCE_SECONDS:
        raise BadSignature("the webhook's time is more than five minutes from this machine's")
    payload: dict[str, Any] = json.loads(raw)
    return payload


def _key(secret: str) -> bytes:
    if secret.startswith("whsec_"):
        encoded = secret.removeprefix("whsec_").rstrip("=")
        with suppress(ValueError):
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    return secret.encode()


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
