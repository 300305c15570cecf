"""What a Compute Engine machine costs: the sum of its parts in Google's price list."""

from __future__ import annotations

import re
from typing import Any

from .cards import HOURS_A_MONTH
from .gcp_shapes import CARDS, Shape
from .http import Api, pages

TITLE = "GCP's price list"
URL = "https://cloudbilling.googleapis.com"
_SKUS = "/v1/services/6F81-5844-456A/skus"
_FIELDS = "nextPageToken,skus(description,category,serviceRegions,pricingInfo/pricingExpression)"
_ADDRESS = 0.005
"""Dollars an hour for a machine's external address."""


def download(api: Api) -> list[Any]:
    def fetch(token: str | None) -> tuple[list[Any], str | None]:
        query = {"currencyCode": "USD", "pageSize": 5000, "fields": _FIELDS}
        reply = api.ask(
            "show prices", "GET", _SKUS, query | ({"pageToken": token} if token else {})
        )
        if not reply.ok:
            raise api.refusal("show prices", reply)
        wanted = [sku for sku in reply.data["skus"] if sku["category"]["usageType"] == "OnDemand"]
        return wanted, reply.data.get("nextPageToken")

    with api.reading():
        return pages(fetch)


def hourly(skus: list[Any], shape: Shape, region: str, disk_gb: int) -> float | None:
    """Return a machine's dollars per hour, or None if the price of a part is not listed.

    A sum without that part could pass a cap that the real price exceeds.
    """
    family = f"{shape.family}(?: Predefined)? Instance"
    parts = {
        f"{family} Core running in .*": float(shape.cpus),
        f"{family} Ram running in .*": shape.memory_gb,
        "Balanced PD Capacity(?: in .*)?": disk_gb / HOURS_A_MONTH,
    }
    if shape.card:
        card = CARDS[shape.card]
        parts[f"Nvidia (?:Tesla )?{card.sku} GPU running in .*"] = shape.gpus
        if card.local_ssd_gb:
            local = card.local_ssd_gb * shape.gpus / HOURS_A_MONTH
            parts["SSD backed Local Storage(?: in .*)?"] = local
    total, here = _ADDRESS, [sku for sku in skus if region in sku.get("serviceRegions", ())]
    for pattern, amount in parts.items():
        # Match whole descriptions: Spot, reserved and custom prices are also listed as on demand.
        named = [sku for sku in here if re.fullmatch(pattern, sku["description"], re.IGNORECASE)]
        if not (rate := max(map(_rate, named), default=0)):
            return None
        total += rate * amount
    return round(total, 4)


def _rate(sku: Any) -> float:
    """Return the price of a SKU's dearest tier, because its first tier may be free."""
    lists = [
        info["pricingExpression"].get("tieredRates", ()) for info in sku.get("pricingInfo", ())
    ]
    prices = [tier["unitPrice"] for tiers in lists for tier in tiers]
    return max((int(p.get("units", 0)) + p.get("nanos", 0) / 1e9 for p in prices), default=0.0)
