"""The config's alert channels, as Prefect notification blocks. Their addresses are secrets and are never shown."""

import html
import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.notifications import AppriseNotificationBlock, CustomWebhookNotificationBlock
from prefect.types import SecretDict
from pydantic import SecretStr

from drol.errors import ConfigError
from drol.fingerprint import fingerprint
from drol.project.alerts import Alert
from drol.project.config import Alerts

# These libraries log the addresses they call.
for _library in ("apprise", "httpx", "httpcore"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class _Apprise(AppriseNotificationBlock):
    _block_type_name = "drol Apprise address"


@dataclass(frozen=True)
class Channel:
    name: str
    mark: str  # tells a new address from the old, and is too short to give either away
    send: Callable[[Alert], None]  # raises if the delivery fails


def channels(alerts: Alerts) -> list[Channel]:
    given = [
        ("webhook", _webhook, alerts.webhook),
        ("slack", _slack, alerts.slack),
        *((f"apprise {number}", _apprise, address) for number, address in enumerate(alerts.apprise, 1)),
        *((f"block {name}", _saved_block, name) for name in alerts.blocks),
    ]
    return [
        Channel(name, fingerprint(name.split()[0], address)[:4], partial(send, address))
        for name, send, address in given
        if address
    ]


def subject(alert: Alert) -> str:
    return f"drol: {alert.subject}"


def _webhook(address: str, alert: Alert) -> None:
    content = {
        "subject": subject(alert),
        "message": alert.message,
        "site": alert.site,
        "check": alert.check,
        "time": alert.at,
    }
    _post(address, content, alert)


def _slack(address: str, alert: Alert) -> None:
    # Slack reads <...> as a link or a mention.
    _post(address, {"text": html.escape(f"{subject(alert)}\n{alert.message}", quote=False), "mrkdwn": False}, alert)


def _post(address: str, content: dict[str, Any], alert: Alert) -> None:
    # The content goes in as a value, so that braces in a site's name are never taken for a template.
    block = CustomWebhookNotificationBlock(
        name="drol",
        url="{{address}}",
        form_data="{{content}}",
        cookies=None,
        headers={"Content-Type": "application/json"},
        secrets=SecretDict({"address": _expand(address), "content": json.dumps(content)}),
    )
    _notify(block, alert)


def _apprise(address: str, alert: Alert) -> None:
    _notify(_Apprise(url=SecretStr(_expand(address))), alert)


def _saved_block(name: str, alert: Alert) -> None:
    _notify(Block.load(name), alert)


def _notify(block: Any, alert: Alert) -> None:
    with block.raise_on_failure():  # otherwise Apprise blocks only log it
        block.notify(alert.message, subject(alert))


def _expand(address: str) -> str:
    template = Template(address)
    for variable in template.get_identifiers():
        if f"${{{variable}}}" in address and not os.environ.get(variable):
            raise ConfigError(f"the environment variable {variable} is not set")
    return template.safe_substitute(os.environ)
