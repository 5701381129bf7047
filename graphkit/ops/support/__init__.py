"""What the rules, kernels and costs of every family share."""
