"""Faster ways to the same result, mostly for a CPU, where caches, page faults and the price of a call decide.

The layers in `sheeprl.nn` take them where they pay. Under `switch.turned_off()` every layer runs stock operators.
"""
