"""Train with AdaFocal, post the validation logits, and serve the calibrated result.

It needs the `torch` extra. Start the service, then: python examples/train_with_adafocal.py
"""

import uuid

import torch
from sklearn.datasets import load_digits
from torch import nn

import calibrant
from calibrant.losses import AdaFocalLoss


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    training, validation, test = torch.randperm(len(labels)).tensor_split([800, 1_300])

    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer, criterion = torch.optim.Adam(network.parameters(), lr=0.01), AdaFocalLoss()
    for _ in range(25):
        for batch in training[torch.randperm(len(training))].split(100):
            optimizer.zero_grad()
            criterion(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            criterion.update(network(images[validation]), labels[validation])

    with torch.no_grad():
        logits = network(images)
    model = f"digits-{uuid.uuid4().hex[:6]}"
    with calibrant.Client() as client:
        version = client.fit(model, logits[validation], labels[validation], score_type="logit")
        print(f"Fitted {model}. {version.evaluation.advice}")
        served = client.calibrate(model, logits[test])
    accuracy = (served.argmax(axis=1) == labels[test].numpy()).mean()
    print(f"On test images: confidence {served.max(axis=1).mean():.1%}, accuracy {accuracy:.1%}.")


if __name__ == "__main__":
    main()
