import torch

from spanwise_edge.learning.training.trainer import relative_adamw


def test_a_convolution_steps_by_its_size_and_ignores_its_mean_gradient():
    """Adam's first step is the rate times the sign of the gradient."""
    small, large = (torch.nn.Parameter(torch.full((1, 2, 1, 1), size)) for size in (0.07, 0.7))
    bias = torch.nn.Parameter(torch.zeros(2))
    for each in (small, large, bias):
        each.grad = torch.tensor([1.0, 3.0]).view(each.shape)
    relative_adamw([small, large, bias], 0.01, 0.0).step()
    reached = torch.stack([each.detach().flatten() for each in (small, large, bias)])
    torch.testing.assert_close(reached, torch.tensor([[0.08, 0.06], [0.8, 0.6], [-0.01, -0.01]]))
