"""What users' own augmentations and policies are made of."""

from .choosing import select
from .magnitudes import Augmentation, augmentation, signed_bin
from .policies import Policy

_Augmentation = Augmentation  # DALI's name for it, which ported annotations import.

__all__ = ["Augmentation", "Policy", "augmentation", "select", "signed_bin"]
