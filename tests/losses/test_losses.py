import io

import pytest

from calibrant.errors import InvalidInputError
from tests.support import require_module

require_module("torch")

import torch
from torch.nn import functional

from calibrant.losses import AdaFocalLoss, FocalLoss, MMCELoss

ROWS = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.9, 0.05, 0.05], [0.3, 0.4, 0.3]]
LOGITS, TARGETS = torch.tensor(ROWS, dtype=torch.float64).log(), torch.tensor([0, 2, 2, 0, 0])


def adafocal(*gammas):
    loss = AdaFocalLoss(len(gammas))
    loss.gammas.copy_(torch.tensor(gammas))
    return loss


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


EVERY = [FocalLoss(), FocalLoss(0.5), MMCELoss(), MMCELoss(weighted=True), adafocal(0.5, -1.5, 3.0)]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (FocalLoss(0), 0.7126256),
        (FocalLoss(2), 0.2772669),
        (FocalLoss(3), 0.1844609),
        (adafocal(2.0), 0.2772669),
        (adafocal(-2.0), 1.4080303),
        (MMCELoss(), 0.0810265),
        (MMCELoss(weighted=True), 0.2476512),
    ],
)
def test_the_worked_example(loss, expected):
    assert loss(LOGITS, TARGETS).item() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("gamma", "gap", "expected"),
    [
        (1, 0.1, 1.105171),
        (0.21, -0.1, -0.2),
        (-0.21, 0.1, 0.2),
        (-1, -0.1, -1.105171),
        (19, 0.1, 20),
        (-1.9, -0.1, -2),
    ],
)
def test_gamma_follows_confidence_less_accuracy(gamma, gap, expected):
    loss = adafocal(float(gamma))
    loss.update(torch.tensor([[0.7 + gap, 0.3 - gap]] * 10).log(), torch.tensor([0] * 7 + [1] * 3))
    assert loss.gammas.item() == pytest.approx(expected, abs=1e-5)


def test_bins_have_equal_mass_and_a_row_takes_the_gamma_of_its_true_class():
    loss, confidence = AdaFocalLoss(2, reduction="none"), torch.tensor([0.6, 0.6, 0.9, 0.9])
    loss.update(confidence.logit(), torch.tensor([1, 1, 1, 0]))
    gammas = torch.tensor([-0.4, 0.4]).exp()
    torch.testing.assert_close(loss.gammas, gammas)
    true = torch.tensor([0.05, 0.95])
    torch.testing.assert_close(
        loss(torch.tensor([0.95, 0.95]).logit(), torch.tensor([0, 1])),
        -((1 - true) ** gammas) * true.log(),
    )


def test_empty_bins_keep_their_gamma():
    loss = adafocal(0.2, -0.2, 1.0)
    loss.update(torch.zeros(6, 2), torch.ones(6))
    assert loss.gammas.tolist() == pytest.approx([0.2, -0.2, 1.6487213])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 2, 0, 1], dtype=torch.float64)])
@pytest.mark.parametrize("ignore_index", [-100, 1])
@pytest.mark.parametrize("shape", [(9, 4), (3, 4, 5, 2)])
def test_focal_at_zero_is_cross_entropy(shape, reduction, weight, ignore_index):
    options = {"reduction": reduction, "weight": weight, "ignore_index": ignore_index}
    logits, targets = noise(*shape), noise(*shape, seed=1).argmax(dim=1)
    targets[0] = ignore_index
    torch.testing.assert_close(
        FocalLoss(0, **options)(logits, targets),
        functional.cross_entropy(logits, targets, **options),
    )


@pytest.mark.parametrize("loss", EVERY)
class TestEveryLoss:
    def test_gradcheck(self, loss):
        assert torch.autograd.gradcheck(lambda z: loss(z, TARGETS), noise(5, 3).requires_grad_())

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
    @pytest.mark.parametrize("size", [0, 100, 200])
    @pytest.mark.parametrize("targets", [[0], [1], [0, 0, 0], [1, 1, 1], [0, 1], [-100, -100]])
    def test_extremes_give_finite_losses_and_gradients(self, loss, dtype, size, targets):
        logits = torch.tensor([[size, -size]] * len(targets), dtype=dtype, requires_grad=True)
        value = loss(logits, torch.tensor(targets))
        value.backward()
        assert value.isfinite()
        assert logits.grad.isfinite().all()

    def test_a_binary_logit_is_two_columns(self, loss):
        logits, targets = noise(8), torch.tensor([0, 1] * 4)
        expected = loss(torch.stack([0 * logits, logits], dim=1), targets)
        for pair in (
            (logits, targets),
            (logits[:, None], targets),
            (logits[:, None], targets[:, None].float()),
        ):
            torch.testing.assert_close(loss(*pair), expected)

    def test_an_ignored_row_is_no_row(self, loss):
        torch.testing.assert_close(
            loss(LOGITS, torch.tensor([0, 2, 2, 0, -100])), loss(LOGITS[:4], TARGETS[:4])
        )

    def test_half_precision_is_close(self, loss):
        assert loss(LOGITS.half(), TARGETS).item() == pytest.approx(
            loss(LOGITS, TARGETS).item(), abs=2e-3
        )

    @pytest.mark.parametrize(
        ("logits", "targets", "message"),
        [
            (LOGITS, TARGETS[:4], r"targets has shape \(4,\)"),
            (LOGITS, functional.one_hot(TARGETS), "not one-hot"),
            (LOGITS, TARGETS + 1, r"targets\[1\] is 3"),
            (LOGITS, TARGETS - 1, r"targets\[0\] is -1"),
            (LOGITS, TARGETS / 4, r"targets\[1\] is 0.5"),
            (LOGITS.long(), TARGETS, "logits must be a floating"),
        ],
    )
    def test_bad_input_names_the_argument(self, loss, logits, targets, message):
        with pytest.raises(InvalidInputError, match=message):
            loss(logits, targets)


@pytest.mark.parametrize(
    "options", [{"gamma": -1}, {"reduction": "avg"}, {"weight": torch.tensor([-1.0, 1])}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is "):
        FocalLoss(**options)


def test_training_resumes_from_a_checkpoint_with_the_same_gammas():
    rows, targets = (
        noise(200, 5).float(),
        (noise(200, 5) + noise(200, 5, seed=1))[:, :3].argmax(dim=1),
    )

    def train(epochs, checkpoint=None):
        torch.manual_seed(0)
        parts = torch.nn.ModuleDict({"network": torch.nn.Linear(5, 3), "loss": AdaFocalLoss()})
        if checkpoint:
            parts.load_state_dict(torch.load(io.BytesIO(checkpoint)))
        optimizer = torch.optim.SGD(parts.parameters(), lr=1)
        for _ in range(epochs):
            optimizer.zero_grad()
            parts.loss(parts.network(rows[:100]), targets[:100]).backward()
            optimizer.step()
            parts.loss.update(parts.network(rows[100:]), targets[100:])
        torch.save(parts.state_dict(), saved := io.BytesIO())
        return parts.loss.gammas, saved.getvalue()

    halfway, checkpoint = train(4)
    assert torch.equal(train(4, checkpoint)[0], train(8)[0])
    assert not torch.equal(halfway, train(8)[0])


def test_half_precision_keeps_adafocals_bins_apart():
    loss, logits = AdaFocalLoss(), 9 * torch.randn(600, 3, generator=torch.manual_seed(0))
    loss.update(logits[:, :2] / 3 + torch.tensor([6.0, 0]), torch.zeros(600, dtype=torch.long))
    edges = loss.edges.clone()
    assert torch.equal(loss.to(torch.bfloat16).edges, edges)
    assert loss.double().edges.dtype == torch.float64
