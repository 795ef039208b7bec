"""Makes a model's logits and input gradient fast, without changing what it computes."""
