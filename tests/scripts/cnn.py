"""An image classifier: a loader, a scheduler, evaluation, and a checkpoint."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import DataLoader, TensorDataset, random_split

torch.manual_seed(1)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

labels = torch.randint(0, 4, (160,))
images = 0.3 * torch.randn(160, 1, 8, 8)
for image, label in zip(images, labels, strict=True):
    image[0, 2 * label : 2 * label + 2] += 1
train_set, test_set = random_split(TensorDataset(images, labels), [0.8, 0.2])
train_loader = DataLoader(train_set, batch_size=16, shuffle=True, num_workers=0, drop_last=True)
test_loader = DataLoader(test_set, batch_size=20)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        )
        self.conv = nn.Conv2d(4, 4, 3, 1, 1)
        self.dropout = nn.Dropout2d(0.1)
        self.fc = nn.Linear(4 * 4 * 4, 4)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(m, nn.BatchNorm2d):
                m.weight.data.fill_(1)
                m.bias.data.zero_()

    def forward(self, x):
        x = self.features(x)
        out = self.conv(x)
        out += x
        out = self.dropout(F.max_pool2d(F.relu(out), 2))
        return F.log_softmax(self.fc(out.view(out.size(0), -1)), dim=1)


def evaluate(model):
    model.eval()
    loss, correct = 0, 0
    with torch.no_grad():
        for data, target in test_loader:
            output = model(data.to(device))
            loss += F.nll_loss(output, target.to(device), reduction="sum").item()
            _, predicted = torch.max(output.data, 1)
            correct += predicted.cpu().eq(target.view_as(predicted)).sum().item()
    return loss / len(test_loader.dataset), correct / len(test_loader.dataset)


model = Net().to(device)
print(model, sum(p.numel() for p in model.parameters() if p.requires_grad))
optimizer = optim.SGD(model.parameters(), lr=0.03, momentum=0.9, weight_decay=5e-4)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)
before, _ = evaluate(model)
for epoch in range(3):
    model.train()
    for data, target in train_loader:
        data, target = data.to(device, non_blocking=True), target.to(device)
        optimizer.zero_grad()
        loss = F.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
    scheduler.step()
    print(f"epoch {epoch}: loss {loss:.4f}, rate {scheduler.get_last_lr()[0]:.4f}")
torch.save({"epoch": epoch, "model": model.state_dict(), "opt": optimizer.state_dict()}, "cnn.pt")

checkpoint = torch.load("cnn.pt", map_location=device, weights_only=True)
restored = Net().to(device)
restored.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["opt"])
after, accuracy = evaluate(restored)
assert (after, accuracy) == evaluate(model)
assert after < before / 4 and accuracy > 0.9
