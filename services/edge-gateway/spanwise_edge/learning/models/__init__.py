"""The kinds of model, each with its inputs, network, loss and score."""
