"""Reading the DreamerV3 checkpoints of the original SheepRL, 0.5.5 to 0.8.4. Nothing else knows their form."""
