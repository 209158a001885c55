"""In words, what an agent has derived from its env's spaces and from the data."""

from collections.abc import Iterator

from torch import Tensor

from sheeprl.algos.dreamer_v3.model.scales import ScaledRewards, StandardVectors
from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.text import figure

_GRADIENTS = {0.0: "through the dynamics", 1.0: "by REINFORCE"}


def from_spaces(networks: DreamerNetworks) -> Iterator[str]:
    model, task = networks.world_model, networks.task
    if carried := model.rssm.size.x:
        yield f"the state carries the vector of {carried}, and the model predicts how it changes"
    line = f"the actor learns {_GRADIENTS.get(task.weights.reinforce, 'in both ways')} over {task.horizon} steps"
    if (share := task.config.actor.entropy_target) is not None:
        line += f", with about {share:.0%} of a uniform policy's entropy"
        line += " at first" * bool(task.config.actor.entropy_half_life)
    yield line


def from_data(networks: DreamerNetworks) -> Iterator[str]:
    vectors, rewards = networks.world_model.vectors, networks.world_model.rewards
    if isinstance(vectors, StandardVectors):
        sizes = [field.size for field in vectors.fields]
        means, deviations = (x.split_with_sizes(sizes) for x in vectors.mean_and_deviation())
        for field, mean, deviation in zip(vectors.fields, means, deviations, strict=True):
            if not field.counts:
                yield f"{field.key} has means of {_span(mean)} and deviations of {_span(deviation)}"
    if isinstance(rewards, ScaledRewards):
        yield f"rewards have a size of {_span(rewards.size())}"


def _span(values: Tensor) -> str:
    return " to ".join(dict.fromkeys(figure(float(end)) for end in (values.min(), values.max())))
