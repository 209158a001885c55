"""Recorded episodes: where they come from, where they go, and how they become rows."""
