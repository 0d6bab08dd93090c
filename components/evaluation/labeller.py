"""The labeller's released import path (docs/interface.md). Its code is in `components/text/labeller`."""

from glve_cedt.components.text.labeller.labels import FINDINGS, Mention, label, mentions, stated

__all__ = ["FINDINGS", "Mention", "label", "mentions", "stated"]
