"""The training loop: imitation, reinforcement learning, validation and checkpoints."""
