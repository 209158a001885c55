"""All the weights of an agent, and acting with them."""

import torch
from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.actor import Actor
from sheeprl.algos.dreamer_v3.behaviour.actor_critic import ActorCritic
from sheeprl.algos.dreamer_v3.model.ensemble import Ensemble
from sheeprl.algos.dreamer_v3.model.world_model import WorldModel
from sheeprl.algos.dreamer_v3.part import Part, RunningStatistic
from sheeprl.algos.dreamer_v3.state import State, concatenate
from sheeprl.nn.device import Tensors


class DreamerNetworks(nn.Module):
    """The world model, the task's actor-critic, and any parts that are added to them with `add_module`."""

    def __init__(self, world_model: WorldModel, ensemble: Ensemble | None, task: ActorCritic) -> None:
        super().__init__()
        self.world_model, self.ensemble, self.task = world_model, ensemble, task

    def parts(self) -> list[Part]:
        """In the order of an update. Those that train the world model come before any that imagines with it."""
        parts = [child for child in self.children() if isinstance(child, Part)]
        return sorted(parts, key=lambda part: "world_model" not in part.trains())

    def weights(self) -> Tensors:
        return {_saved_name(name): weight for name, weight in self.state_dict().items()}

    def load_weights(self, weights: Tensors) -> None:
        own_names = {_saved_name(name): name for name in self.state_dict()}
        self.load_state_dict({own_names.get(name, name): weight for name, weight in weights.items()})

    def parameter_names(self) -> dict[nn.Parameter, str]:
        return {parameter: _saved_name(name) for name, parameter in self.named_parameters()}

    def statistics(self) -> Tensors:
        owners = [(name, module) for name, module in self.named_modules() if isinstance(module, RunningStatistic)]
        return {_saved_name(name): buffer for prefix, owner in owners for name, buffer in owner.named_buffers(prefix)}

    def acting_noise(self, envs: int, generator: torch.Generator) -> Tensors:
        latent = self.world_model.rssm.noise((envs,), generator)
        return {"latent": latent, "action": self.task.actor.noise((envs,), generator)}

    def initial_memory(self, envs: int) -> Tensors:
        rssm = self.world_model.rssm
        sizes = {"h": rssm.size.h, "z": rssm.size.z, "x": rssm.size.x}
        return {name: rssm.zeros(envs, size) for name, size in sizes.items() if size}

    def act(
        self, memory: Tensors, row: Tensors, noise: Tensors | None, actor: Actor | None = None
    ) -> tuple[Tensor, Tensors]:
        """With the task's actor, unless it is given another."""
        latent_noise, action_noise = (noise["latent"], noise["action"]) if noise else (None, None)
        state = self.world_model.observe_row(State(**memory), row, latent_noise)
        action, _ = (actor or self.task.actor).decide(state, row.get("legal"), action_noise)
        return action, {name: getattr(state, name).to_dense() for name in memory}

    def features(self, memory: Tensors) -> Tensor:
        return State(**memory).features()

    def value(self, memory: Tensors) -> Tensor:
        return self.world_model.rewards.restored(self.task.critic.predict(State(**memory)))

    def imagine(
        self,
        memory: Tensors,
        legal: Tensor | None,
        actions: Tensor | None,
        horizon: int,
        generator: torch.Generator | None,
    ) -> Tensors:
        model, actor, states, taken = self.world_model, self.task.actor, [State(**memory)], []
        for step in range(horizon):
            own, _ = actor.decide(states[-1], legal, actor.noise((1,), generator) if generator else None)
            taken.append(own if actions is None else actions[step])
            noise = model.imagination_noise((1,), generator) if generator else None
            states.append(model.imagine_step(states[-1], taken[-1], noise))
            legal = model.legal.predict(states[-1]) if model.legal else None
        future = concatenate(states[1:])
        reward, value = (model.rewards.restored(head.predict(future)) for head in (model.reward, self.task.critic))
        numbers = {"reward": reward, "value": value, "continue": model.continues.probability(future)}
        return model.predict(future) | numbers | {"action": torch.cat(taken)}

    def dream(self, episode: Tensors, observed: int, generator: torch.Generator) -> Tensors:
        model = self.world_model
        noise = model.imagination_noise(episode["is_first"].shape, generator)
        seen = {key: value[:observed] for key, value in episode.items()}
        states = [model.observe(seen, noise[:observed, :, : model.rssm.size.latents]).states]
        for action, step_noise in zip(episode["action"][observed:], noise[observed:], strict=True):
            states.append(model.imagine_step(states[-1].rows(slice(-1, None)), action, step_noise))
        return model.predict(concatenate(states))


def _saved_name(name: str) -> str:
    """The task's networks are saved as plain `actor`, `critic` and `slow_critic`."""
    return name.removeprefix("task.value.").removeprefix("task.")
