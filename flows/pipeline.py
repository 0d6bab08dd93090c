"""Deployments that commit c7c9bb8 put on a Prefect server look for the training flow in this module."""

from glve_cedt.flows.train import train_glve_cedt

__all__ = ["train_glve_cedt"]
