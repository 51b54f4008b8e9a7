"""What users' own augmentations and policies are made of."""

from .choosing import select
from .magnitudes import Augmentation, augmentation, signed_bin
from .policies import Policy

_Augmentation = Augmentation  # Type annotations ported from DALI import this name.

__all__ = ["Augmentation", "Policy", "augmentation", "select", "signed_bin"]
