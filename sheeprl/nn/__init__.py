"""Layers, distributions and optimizers. Nothing here knows about RL.

Shapes: N rows, S categoricals per row, C classes per categorical.
"""
