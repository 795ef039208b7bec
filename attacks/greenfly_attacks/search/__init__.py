"""What attacks share: access to the model, the goal, the best attempt so far and early stopping."""
