"""The actor and the critic, which learn in the world model's imagination."""
