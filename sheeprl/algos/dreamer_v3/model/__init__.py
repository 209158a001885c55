"""The world model: from observations to states, from one state to the next, and from states to predictions."""
