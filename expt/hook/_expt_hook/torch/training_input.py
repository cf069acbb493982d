"""Which of a program's DataLoaders feed its training, and where it made them."""

import functools
from typing import Any

from ..core import user_code

_SITE = "_expt_site"
_first_site: list[tuple[str, int]] = []


@functools.cache
def watch_sites(torch: Any) -> None:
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
    """Asked as a pass begins. It is the first loader read with gradients on, or one that shuffles.

    Others are left alone, since a rehearsal may never reach them.
    """
    if not torch.is_grad_enabled():
        return False
    if not _first_site:
        _first_site.append(site_of(loader))
    sampler = sampler_of(loader)
    shuffles = "Random" in type(sampler).__name__ or getattr(sampler, "shuffle", None) is True
    return shuffles or site_of(loader) == _first_site[0]
