"""Torch as a domain of the interpreter: tensor variables, their operations, and the graphs that they make."""

from graphlift.tensors.domain import TorchDomain

__all__ = ["TorchDomain"]
