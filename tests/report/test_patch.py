import subprocess

import pytest

from expt.report import patch
from tests.support import config_of

SCRIPT = """\
import torch

café = "é"; loader = torch.utils.data.DataLoader(
    data,
    num_workers=0,  # none
)
optimizer = torch.optim.AdamW(model.parameters(), **options)


def train(model):
    for epoch in range(3):
        for x in loader:
            loss = criterion(model(x))"""
EDITED = """\
import torch
torch.backends.cudnn.benchmark = True

café = "é"; loader = torch.utils.data.DataLoader(
    data,
    num_workers=4, pin_memory=True,  # none
)
optimizer = torch.optim.AdamW(model.parameters(), **options)


def train(model):
    model.compile()
    for epoch in range(3):
        for x in loader:
            loss = criterion(model(x))"""
KEYS = "workers=4 pin_memory=true compile=true cudnn_benchmark=true fused_optimizer=true"


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_the_patch_applies_to_the_users_own_lines_and_says_what_it_cannot_do(
    tmp_path, start, ending
):
    script = tmp_path / "train.py"
    script.write_bytes((start + SCRIPT.replace("\n", ending)).encode())
    config = config_of("workload=script", *(f"script.{x}" for x in KEYS.split()), "--", "true")
    traits = {name: f"{script}:{n}" for name, n in (("loader", 3), ("unfused", 7), ("model", 13))}
    comment, *diff = patch.lines(config, traits, str(tmp_path))
    assert comment.startswith("# script.fused_optimizer=true: pass fused=True")
    assert comment.endswith("(near train.py:7).")
    text = "\n".join([comment, *diff, ""]).encode()
    subprocess.run(["git", "apply"], input=text, cwd=tmp_path, check=True)
    assert script.read_bytes().decode() == start + EDITED.replace("\n", ending)
