"""Which of a program's DataLoaders feed its training, and where it made them."""

import functools
from typing import Any

from ..core import user_code
from . import beginning

_SITE = "_expt_site"
_training_sites: list[tuple[str, int]] = []


@functools.cache
def watch_sites(torch: Any) -> None:
    beginning.watch(torch)
    original = torch.utils.data.DataLoader.__init__

    @functools.wraps(original)
    def noted(loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        vars(loader)[_SITE] = user_code.own_call_site()

    torch.utils.data.DataLoader.__init__ = noted


def site_of(loader: Any) -> tuple[str, int]:
    return vars(loader).get(_SITE) or ("", 0)


def sampler_of(loader: Any) -> Any:
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)  # Accelerate's
    return getattr(batches, "sampler", loader.sampler)


def is_for_training(torch: Any, loader: Any) -> bool:
    """Asked as a pass begins. It is the first loader that is read with gradients on, or one that
    shuffles and is read as the training begins, or a later one from the same line."""
    if not torch.is_grad_enabled():
        return False
    site, sampler = site_of(loader), sampler_of(loader)
    shuffles = "Random" in type(sampler).__name__ or getattr(sampler, "shuffle", None) is True
    if site not in _training_sites and beginning.is_early() and (shuffles or not _training_sites):
        _training_sites.append(site)
    return site in _training_sites
