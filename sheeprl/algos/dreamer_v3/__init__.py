"""DreamerV3, in its 2023 and 2025 recipes. Start reading at `DreamerAgent.update` in `agent.py`.

Shapes: T time, B batch, H horizon, S latents, C classes per latent, N rows (time-major where N = T x B).
The model state is s = (h, z): a recurrent vector and S one-hot latents.
"""
