"""A convolutional VAE on images of bars, then a Wasserstein critic with a gradient penalty."""

import torch
from torch import autograd, nn, optim
from torch.nn import functional as F

torch.manual_seed(0)


def bars(count):
    columns = F.one_hot(torch.randint(4, size=(count,)), num_classes=4).float()
    return columns.view(count, 1, 1, 4).repeat(1, 1, 4, 1)


def weights_init(m):
    if m.__class__.__name__.find("BatchNorm") != -1:
        nn.init.normal_(m.weight.data, 1.0, 0.02)
        nn.init.constant_(m.bias.data, 0)


class VAE(nn.Module):
    def __init__(self, latent=3):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 6, 4, 2, 1),
            nn.LeakyReLU(0.2, True),
            nn.Flatten(),
            nn.Linear(24, 2 * latent),
        )
        self.decoder = nn.Sequential(
            nn.Unflatten(1, (latent, 1, 1)),
            nn.ConvTranspose2d(latent, 8, 2, 1, 0, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(True),
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
            nn.Sigmoid(),
        )

    def forward(self, x):
        mu, logvar = self.encoder(x).chunk(2, dim=1)
        std = torch.exp(0.5 * logvar)
        return self.decoder(mu + torch.randn_like(std) * std), mu, logvar


vae = VAE().apply(weights_init)
optimizer = optim.Adam(vae.parameters(), lr=0.04)
for _ in range(50):
    x = bars(32)
    recon, mu, logvar = vae(x)
    bce = F.binary_cross_entropy(recon, x, reduction="sum")
    kld = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
    optimizer.zero_grad()
    (bce + kld).backward()
    optimizer.step()
# Without its input, a model cannot do better than 9 nats an image.
assert (bce + kld).item() / len(x) < 7

critic = nn.Sequential(nn.Conv2d(1, 4, 3), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(16, 1))
optimizer = optim.RMSprop(critic.parameters(), lr=0.01)
for _ in range(25):
    real, fake = bars(16), vae.decoder(torch.randn(16, 3)).detach() + 0.5
    alpha = torch.rand(real.size(0), 1, 1, 1, device=real.device).expand_as(real)
    mixed = (alpha * real + (1 - alpha) * fake).requires_grad_(True)
    scores = critic(mixed)
    gradients = autograd.grad(
        outputs=scores,
        inputs=mixed,
        grad_outputs=torch.ones(scores.size()),
        create_graph=True,
        retain_graph=True,
        only_inputs=True,
    )[0]
    slopes = gradients.view(gradients.size(0), -1).norm(2, dim=1)
    distance = torch.mean(critic(real)) - torch.mean(critic(fake))
    critic.zero_grad()
    (10 * ((slopes - 1) ** 2).mean() - distance).backward()
    optimizer.step()
assert distance > 1 and 0.7 < slopes.mean() < 1.5
