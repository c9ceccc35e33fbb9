"""The training environment, episode augmentation and rollout collection."""
