"""A GAN whose critic takes five steps for each of its generator's, with samples every 5 epochs."""

import torch
from images import Images, classifier
from length import TIMES
from torch import nn

critic = classifier()
generator = nn.Sequential(
    nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 3072), nn.Unflatten(1, (3, 32, 32))
)
for_critic, for_generator = (torch.optim.RMSprop(x.parameters(), 1e-5) for x in (critic, generator))
loader = torch.utils.data.DataLoader(Images(12_800), 64)
for epoch in range(20 * TIMES):
    for number, (real, _) in enumerate(loader):
        for_critic.zero_grad()
        fake = generator(torch.randn(len(real), 64))
        (critic(fake.detach()).tanh() - critic(real).tanh()).mean().backward()
        for_critic.step()
        if number % 5 == 0:
            for_generator.zero_grad()
            (-critic(fake).tanh().mean()).backward()
            for_generator.step()
    if (epoch + 1) % 5 == 0:
        with torch.no_grad():
            samples = [generator(torch.randn(256, 64)).mean(0) for _ in range(400)]
        torch.save(samples, "samples.pt")
