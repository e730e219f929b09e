"""What is computed on the device: batched torch with fixed shapes, which never reads a value back."""
