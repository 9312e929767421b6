"""The operators `torch.ops.jagged`, each one call into the binary."""
