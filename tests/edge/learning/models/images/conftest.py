import pytest
import safetensors.torch
import torch

from support.plain_resnet import PlainResNet


@pytest.fixture(scope="session")
def reference():
    """With BatchNorm statistics that are far from their defaults."""
    torch.manual_seed(0)
    network = PlainResNet()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.normal_(layer.bias, 0, 0.2)
    with torch.no_grad():
        network(torch.randn(8, 3, 64, 64))
    return network.eval()


@pytest.fixture(scope="session")
def weights(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    safetensors.torch.save_file(reference.state_dict(), folder / "model.safetensors")
    return str(folder)
