"""A small game to learn from pixels: catch the green apples, and let the red ones fall.

    sheeprl exp=dreamer_v3_pixels env.id=examples.orchard:Orchard-v0 algo.total_steps=15_000

The two kinds of apple are equally bright, so only their colour tells them apart. `env.wrapper.clouds=True` puts a
moving sky behind them. Run this file for the scores of random play and of a rule that knows where the apple is.
"""

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

SIZE, STRIDE = 128, 8  # pixels of the screen, and of one move or one step of a fall
APPLE, BASKET = 5, 12  # half widths
APPLES = 10
GREEN, RED, WICKER, NIGHT = (40, 180, 60), (255, 70, 70), (230, 200, 140), (25, 30, 60)


class Orchard(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}
    observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)  # left, stay, right

    def __init__(self, render_mode=None, clouds=False):
        self.render_mode, self.clouds = render_mode, clouds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.basket, self.fallen, self.wind = SIZE // 2, 0, 0
        self.sky = np.full((SIZE, SIZE, 3), NIGHT, np.uint8)
        if self.clouds:  # new ones in each episode
            haze = self.np_random.uniform(0, 130, (8, 32, 1)) + self.np_random.uniform(0, 30, (8, 32, 3))
            self.sky = np.asarray(Image.fromarray((haze + NIGHT).astype(np.uint8)).resize((4 * SIZE, SIZE)))
        self.grow()
        return self.render(), {}

    def grow(self):
        self.x, self.y = int(self.np_random.integers(APPLE, SIZE - APPLE)), 0
        self.worth = 1.0 if self.np_random.random() < 0.75 else -1.0

    def step(self, action):
        self.basket = min(max(self.basket + STRIDE * (int(action) - 1), BASKET), SIZE - BASKET)
        self.y, self.wind, reward = self.y + STRIDE, self.wind + 5, 0.0
        if self.y == SIZE - STRIDE:
            reward = self.worth if abs(self.x - self.basket) <= BASKET + APPLE else 0.0
            self.fallen += 1
            self.grow()
        return self.render(), reward, self.fallen == APPLES, False, {}

    def render(self):
        picture = Image.fromarray(np.roll(self.sky, self.wind, axis=1)[:, :SIZE])
        pen = ImageDraw.Draw(picture)
        pen.rectangle([self.basket - BASKET, SIZE - 9, self.basket + BASKET, SIZE - 4], WICKER)
        pen.circle((self.x, self.y), APPLE, GREEN if self.worth > 0 else RED)
        return np.asarray(picture)

    def best_action(self):
        offset = self.x - self.basket if self.worth > 0 else SIZE // 2 - self.x or SIZE
        return 1 if self.worth > 0 and abs(offset) <= STRIDE // 2 else 1 + int(np.sign(offset))


gym.register("Orchard-v0", entry_point=Orchard)

if __name__ == "__main__":
    game = Orchard()
    for name, choose in [("random play", game.action_space.sample), ("the rule", game.best_action)]:
        rewards = []
        for seed in range(200):
            game.reset(seed=seed)
            while game.fallen < APPLES:
                rewards.append(game.step(choose())[1])
        print(f"{name}: {sum(rewards) / 200:.1f}")
