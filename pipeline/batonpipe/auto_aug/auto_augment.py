"""AutoAugment (arXiv:1805.09501): each sample draws one of a policy's short sequences of steps."""

from typing import Any

from ..data_node import DataNode
from ..types import DALIInterpType
from . import augmentations as a
from . import policies, schemes
from .magnitudes import Augmentation
from .policies import Policy
from .schemes import Limit, Shape, extras, factors, translations

__all__ = [
    "Policy",
    "apply_auto_augment",
    "auto_augment",
    "auto_augment_image_net",
    "get_image_net_policy",
    "get_reduced_cifar10_policy",
    "get_reduced_image_net_policy",
    "get_svhn_policy",
]


def auto_augment(
    data: DataNode,
    policy_name: str = "image_net",
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """Apply the policy "image_net", "reduced_image_net", "reduced_cifar10" or "svhn".

    `data` holds uint8 images ("HWC") or sequences ("FHWC"). Given their `shape` as (height, width),
    translations reach up to the share `max_translate_rel` of it, by default 1, and otherwise up to
    `max_translate_abs` pixels, by default 250. Either may be a pair for height and width.
    `fill_value` lies outside a moved image, or with None its nearest edge. `interp_type` is
    INTERP_LINEAR or INTERP_NN. `seed` is for the choice of steps and signs.
    """
    getters = {
        "image_net": get_image_net_policy,
        "reduced_cifar10": get_reduced_cifar10_policy,
        "svhn": get_svhn_policy,
    }
    if policy_name in getters:
        policy = getters[policy_name](shape is not None, max_translate_abs, max_translate_rel)
    elif policy_name != "reduced_image_net":
        names = [*getters, "reduced_image_net"]
        raise ValueError(f"policy_name must be one of {names}, not {policy_name!r}.")
    elif any(each is not None for each in (shape, max_translate_abs, max_translate_rel)):
        raise ValueError(
            "reduced_image_net has no translation. Leave out shape, max_translate_abs and "
            "max_translate_rel."
        )
    else:
        policy = get_reduced_image_net_policy()
    kwargs = extras(policy.augmentations.values(), shape, fill_value, interp_type)
    return apply_auto_augment(policy, data, seed, **kwargs)


def auto_augment_image_net(
    data: DataNode,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """`auto_augment` with the policy "image_net"."""
    return auto_augment(
        data,
        "image_net",
        shape,
        fill_value,
        interp_type,
        max_translate_abs,
        max_translate_rel,
        seed,
    )


def apply_auto_augment(
    policy: Policy, data: DataNode, seed: int | None = None, **kwargs: Any
) -> DataNode:
    """Apply any policy. Each augmentation gets those of `kwargs` that it names."""
    if not isinstance(policy, Policy):
        raise TypeError(f"The first argument must be a Policy, not {policy!r:.60}.")
    sequences = [
        [schemes.Step(each, chance, [level or 0]) for each, chance, level in steps]
        for steps in policy.sub_policies
    ]
    return schemes.apply(sequences, data, policy.num_magnitude_bins, seed, kwargs)


def _policy(name: str, text: str, moves: list[Augmentation]) -> Policy:
    suite = [*moves, *factors(), a.shear_x, a.shear_y, a.rotate, a.posterize, a.solarize_add]
    suite += [a.solarize.augmentation((0, 256)), a.invert, a.equalize, a.auto_contrast]
    named = {each.name: each for each in suite}

    def step(name: str, chance: str, level: str = "") -> tuple[Augmentation, float, int | None]:
        return named[name], float(chance), int(level) if level else None

    lines = text.strip().splitlines()
    return Policy(name, 11, [[step(*s.split()) for s in line.split(",")] for line in lines])


def get_image_net_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy for ImageNet. With `use_shape`, it must be applied with `shape=`."""
    moves = translations(use_shape, max_translate_abs, max_translate_rel, 250, 1.0)
    return _policy("ImageNetPolicy", policies.IMAGE_NET, moves)


def get_reduced_cifar10_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy for a part of CIFAR-10. With `use_shape`, it must be applied with `shape=`."""
    moves = translations(use_shape, max_translate_abs, max_translate_rel, 250, 1.0)
    return _policy("ReducedCifar10Policy", policies.REDUCED_CIFAR10, moves)


def get_svhn_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy for house numbers. With `use_shape`, it must be applied with `shape=`."""
    moves = translations(use_shape, max_translate_abs, max_translate_rel, 250, 1.0)
    return _policy("SvhnPolicy", policies.SVHN, moves)


def get_reduced_image_net_policy() -> Policy:
    """The policy for a part of ImageNet, which has no translation."""
    return _policy("ReducedImageNetPolicy", policies.REDUCED_IMAGE_NET, [])
