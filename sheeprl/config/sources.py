"""From a config's source, which still has its interpolations, to the config."""

import copy

from sheeprl.config.interpolation import references, resolve
from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import Config
from sheeprl.config.tree import Tree, flatten
from sheeprl.config.validation import validate
from sheeprl.errors import UserError


def config_of(source: Tree) -> Config:
    """A key of the user's own is let through if an interpolation uses it."""
    return validate(Config, resolve(source), helpers=references(source))


def for_evaluation(source: Tree, config: Config, changes: Tree | None = None) -> Config:
    """The config with `eval.env`, and then `changes`, on its `env`. Whatever interpolates a changed key follows it."""
    if not config.eval.env and not changes:
        return config
    source = copy.deepcopy(source)
    try:
        for env in filter(None, (config.eval.env, changes)):
            Overrides(values=flatten({"env": env})).apply(source)
        return config_of(source)
    except UserError as error:
        raise error if changes else UserError(f"In eval.env: {error}") from error.__cause__
