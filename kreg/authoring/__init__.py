"""Help with writing kernels: `kreg new`, `kreg check` and the pytest items."""
