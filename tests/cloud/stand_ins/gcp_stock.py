"""The machine types and the price list of the stand-in for GCP."""

REGION, ZONE = "us-central1", "us-central1-a"
# What nvidia-ml-py calls each, with its GB.
CARDS = {
    "nvidia-tesla-a100": "40:NVIDIA A100-SXM4-40GB",
    "nvidia-a100-80gb": "80:NVIDIA A100-SXM4-80GB",
    "nvidia-l4": "24:NVIDIA L4",
    "nvidia-tesla-t4": "16:Tesla T4",
}
ATTACHED = [{"name": "nvidia-tesla-t4", "maximumCardsPerInstance": 4}]


def _machine(name, cpus, gb, card=None, count=0):
    row = {"name": name, "guestCpus": cpus, "memoryMb": gb * 1024}
    built_in = [{"guestAcceleratorType": card, "guestAcceleratorCount": count}]
    return row | {"accelerators": built_in} if card else row


MACHINES = [
    _machine("e2-micro", 2, 1),
    _machine("e2-standard-2", 2, 8),
    _machine("e2-standard-8", 8, 32),
    _machine("n1-standard-4", 4, 15),
    _machine("g2-standard-4", 4, 16, "nvidia-l4", 1),
    *(_machine(f"a2-highgpu-{n}g", 12 * n, 85 * n, "nvidia-tesla-a100", n) for n in (1, 2, 4)),
    *(_machine(f"a2-ultragpu-{n}g", 12 * n, 170 * n, "nvidia-a100-80gb", n) for n in (1, 2, 4)),
]
# Dollars for an hour, or for a GB of disk and a month. The last ones are there to mislead.
PRICES = [
    *(
        (f"{f} Instance Core running in Americas", 0.004)
        for f in ("A2", "G2", "E2", "N1 Predefined")
    ),
    *(
        (f"{f} Instance Ram running in Americas", 0.0005)
        for f in ("A2", "G2", "E2", "N1 Predefined")
    ),
    ("Nvidia Tesla A100 GPU running in Americas", 0.45),
    ("Nvidia Tesla A100 80GB GPU running in Americas", 1.40),
    ("Nvidia L4 GPU running in Americas", 0.30),
    ("Nvidia Tesla T4 GPU running in Americas", 0.15),
    ("Balanced PD Capacity", 0.10),
    ("SSD backed Local Storage", 0.08),
    ("Nvidia Tesla A100 GPU attached to Spot Preemptible VMs running in Americas", 9),
    ("Reserved Nvidia Tesla A100 GPU running in Americas", 9),
    ("Regional Balanced PD Capacity", 9),
]


def sku(description, dollars, usage="OnDemand", region=REGION):
    units, nanos = divmod(round(dollars * 1e9), 10**9)
    tiers = [{"unitPrice": {"currencyCode": "USD", "units": str(units), "nanos": nanos}}]
    return {
        "description": description,
        "category": {"usageType": usage},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": {"tieredRates": tiers}}],
    }


def price_list(factor):
    return [
        sku("Nvidia Tesla A100 GPU running in Americas", 9, usage="Commit1Yr"),
        sku("Nvidia Tesla A100 GPU running in Tokyo", 9, region="asia-northeast1"),
        *(sku(description, dollars * factor) for description, dollars in PRICES),
    ]
