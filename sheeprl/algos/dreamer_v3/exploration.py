"""Plan2Explore (Sekar et al. 2020): an actor that is paid for the ensemble's disagreement collects the data."""

from collections.abc import Sequence

from torch import Tensor, nn

from sheeprl.algos.dreamer_v3.behaviour.actor_critic import ActorCritic
from sheeprl.algos.dreamer_v3.behaviour.value import Estimate
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.algos.dreamer_v3.recipes import Recipe
from sheeprl.algos.dreamer_v3.state import State
from sheeprl.nn.device import Tensors


class Explorer(ActorCritic):
    def further_metrics(self, own: str, estimate: Estimate) -> Tensors:
        return {
            f"Rewards/{self.config.critics_exploration[own[1:]].reward_type}{own}": estimate.rewards.mean(),
            f"Values_exploration/predicted_values{own}": estimate.values.mean(),
            f"Values_exploration/lambda_values{own}": estimate.returns.mean(),
        }


def build(recipe: Recipe, networks: DreamerNetworks) -> dict[str, nn.Module]:
    """A run that fine-tunes keeps only the explorer's actor, which acts until the first update."""
    config, model = recipe.config, networks.world_model
    if not config.explores:
        if config.player.actor_type == "task":
            return {}
        return {"exploration": nn.ModuleDict({"actor": recipe.actor().requires_grad_(False)})}

    ensemble = networks.ensemble
    assert ensemble is not None

    def bonus(states: Sequence[State], actions: Sequence[Tensor]) -> Tensor:
        return config.intrinsic_reward_multiplier * ensemble.disagreement(states, actions)

    rewards = {"intrinsic": bonus, "task": model.imagined_rewards}
    critics = {name: critic for name, critic in config.critics_exploration.items() if critic.weight}
    total, actor = sum(critic.weight for critic in critics.values()), recipe.actor()
    values = {f"_{name}": recipe.value(rewards[own.reward_type], own.weight / total) for name, own in critics.items()}
    weights = recipe.behaviour_weights()._replace(replay=0.0)
    return {"exploration": Explorer(actor, values, recipe.imagination(model), config, weights, "_exploration")}
