"""From a config's source, which is the tree with its interpolations, to the validated config."""

import copy
from dataclasses import replace

from sheeprl.config.interpolation import as_literal, reading_outside, references, resolve, with_stored_values
from sheeprl.config.overrides import Overrides
from sheeprl.config.schema import PRIVATE, Config
from sheeprl.config.tree import Tree, flatten, get, put, within
from sheeprl.config.trust import Trust
from sheeprl.config.validation import validate
from sheeprl.errors import UserError


def config_of(source: Tree) -> Config:
    """Resolve and validate a source. A key of the user's own is allowed if an interpolation uses it."""
    return validate(Config, resolve(source), helpers=references(source)).keeping_private(
        reading_outside(source, "oc.env")
    )


def for_evaluation(source: Tree, config: Config, changes: Tree | None = None) -> Config:
    """The config with `eval.env`, and then `changes`, on its `env`. Whatever interpolates a changed key follows it."""
    if not config.eval.env and not changes:
        return config
    source = copy.deepcopy(source)
    try:
        own = {"eval": {"env": as_literal(config.eval.env)}}
        for key, text in reading_outside(source).items():  # so that what is private stays so
            if key.startswith("eval.env."):
                put(own, key, text)
        for env in filter(None, (own["eval"]["env"], changes)):
            Overrides(values=flatten({"env": env})).apply(source)
        return config_of(source)
    except UserError as error:
        raise error if changes else UserError(f"In eval.env: {error}") from error.__cause__


def for_playing(source: Tree, stored: Config, changes: Tree | None, trust: Trust) -> tuple[Trust, Config]:
    """A checkpoint's config for building its env: as it was trained, or for an evaluation with these `changes`."""
    tree = stored.to_tree()
    sealed = with_stored_values(source, tree, wanted=())
    trained = config_of(sealed)
    trust = replace(trust, stored=(trained, for_evaluation(sealed, trained)))
    for key in (key for key in flatten(tree, into_lists=True) if within(key, *trust.typed)):
        put(tree, key, None if get(tree, key) == PRIVATE else get(tree, key))  # it need not be looked up
    source = with_stored_values(source, tree, wanted=("env.",) if changes is None else ("env.", "eval.env."))
    trust.require_variables(source)
    config = config_of(source)
    return trust, config if changes is None else for_evaluation(source, config, changes)
