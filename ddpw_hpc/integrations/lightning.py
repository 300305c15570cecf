"""The callback that makes one Lightning Trainer save at the stop notice, and continue later."""

from __future__ import annotations

import lightning.pytorch as pl

from ..node.frameworks import auto_resume, switch

__all__ = ["AutoResume"]


class AutoResume(switch.LightningSwitch, pl.Callback):  # type: ignore[misc]
    """Does for one Trainer what `auto_resume` does for a job. Outside a job it does nothing."""


auto_resume.attach(pl)  # No callback can choose the checkpoint, so `fit` has to look for this one.
