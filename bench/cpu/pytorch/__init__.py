"""The cases that run under TorchRec."""
