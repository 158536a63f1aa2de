"""What each kind of model is: its inputs, network, loss and score."""
