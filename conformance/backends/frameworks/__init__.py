"""What the torch and jax backends have in common. Nothing here imports either framework."""
