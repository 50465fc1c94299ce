"""The classes that a saved fit may name."""

from abc import ABC


class Part(ABC):
    """A piece of a Spec, as plain data. Loading a fit makes these, and nothing else."""
