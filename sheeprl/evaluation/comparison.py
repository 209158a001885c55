"""Comparing an agent with baselines over named scenarios, each played on the very same episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from sheeprl.config.interpolation import as_literal
from sheeprl.config.overrides import of_values
from sheeprl.config.schema import Config, EvalCommand, Scenario
from sheeprl.config.targets import locate
from sheeprl.config.tree import Tree, flatten, put
from sheeprl.config.validation import validate
from sheeprl.errors import UserError
from sheeprl.evaluation.episodes import AgentPolicy, RulePolicy
from sheeprl.evaluation.results import Column, Results, summarize
from sheeprl.policy.loading import Loaded, load
from sheeprl.text import figure

AGENT, ALL = "agent", "all"
_HOW_AN_AGENT_SEES = (
    "screen_size",
    "grayscale",
    "image_layout",
    "reward_as_observation",
    "action_mask_key",
    "action_bound",
)


@dataclass
class Contender:
    """A policy, and for another run's agent the config that says how it reads the env."""

    policy: AgentPolicy | RulePolicy
    trained_with: Config | None = None

    def config_for(self, config: Config) -> Config:
        if not (own := self.trained_with):
            return config
        config = config.with_env(**{key: getattr(own.env, key) for key in _HOW_AN_AGENT_SEES})
        return config.model_copy(update={"algo": own.algo})


def baseline_of(given: str | Path | Callable[[Any], Any], agent: Loaded, options: EvalCommand) -> tuple[str, Contender]:
    """The baseline's name, and its policy."""
    codec = agent.player.codec
    if callable(given):
        return getattr(given, "__name__", type(given).__name__), Contender(RulePolicy(given, codec))
    if given == "random":
        return "random", Contender(RulePolicy(None, codec))
    if Path(given).expanduser().exists():
        other = load(given, agent.player.device, options.trust)
        if other.config.env.action_repeat != agent.config.env.action_repeat:
            raise UserError(
                f"The baseline {given} has another env.action_repeat than the agent. Evaluate it by itself."
            )
        return str(given), Contender(AgentPolicy(other.player, options.greedy), other.config)
    if "." not in str(given) or not str(given).replace(".", "_").isidentifier():
        raise UserError(f"The baseline {given} is neither random, nor a function such as my_module.rule, nor a run.")
    rule = locate(str(given), "baselines")
    return str(given), Contender(RulePolicy(rule() if isinstance(rule, type) else rule, codec))


def scenarios_of(given: Any) -> dict[str, Scenario]:
    """From a YAML file or a dict of cases by name, or a list of cases that each have a `name`."""
    place = "scenarios"
    if isinstance(given, str | Path):
        place = str(given)
        try:
            with Path(given).expanduser().open("rb") as file:
                given = OmegaConf.to_container(OmegaConf.load(file))
        except (OSError, yaml.YAMLError) as error:
            raise UserError(f"scenarios={place} cannot be read: {' '.join(str(error).split())}") from error
    if isinstance(given, list) and all(isinstance(case, Mapping) and "name" in case for case in given):
        if len(named := {case["name"]: {k: x for k, x in case.items() if k != "name"} for case in given}) < len(given):
            raise UserError(f"Two cases in {place} have the same name. Rename one.")
        given = named
    if (
        not given
        or not isinstance(given, Mapping)
        or not all(isinstance(case, Mapping | None) for case in given.values())
    ):
        raise UserError(f"{place} must hold cases by name, such as winter: {{seed: 3, reset_options: {{month: 1}}}}")
    scenarios = {}
    for name, case in given.items():
        try:
            scenarios[str(name)] = validate(Scenario, _nested(of_values({"case": case or {}}).values).get("case", {}))
        except UserError as error:
            raise UserError(f"In the scenario {name}: {error} A scenario has seed, reset_options and env.") from error
    return scenarios


def env_changes(scenario: Scenario, typed: Tree) -> Tree:
    """The changes to the env: those that were typed, and on top of them the scenario's."""
    own = scenario.env | ({} if scenario.reset_options is None else {"reset_options": scenario.reset_options})
    return _nested(flatten(typed) | flatten(as_literal(own)))


def _nested(values: Tree) -> Tree:
    tree: Tree = {}
    for key, value in values.items():
        put(tree, key, value)
    return tree


class Comparison:
    """The results of each policy in each scenario. The agent comes first."""

    def __init__(self, played: dict[str, dict[str, Results]]) -> None:
        self.played = played
        self.overall = {name: Results.joined(list(own.values())) for name, own in played.items()}

    def baselines_to_dict(self, scenarios: bool) -> dict[str, Any]:
        def entry(own: Results, agents: Results) -> dict[str, Any]:
            return own.to_dict() | {"differences": {key: summarize(x) for key, x in own.differences(agents).items()}}

        baselines = {name: entry(own, self.overall[AGENT]) for name, own in self.overall.items() if name != AGENT}
        for name in baselines if scenarios else []:
            baselines[name]["scenarios"] = {
                case: entry(x, self.played[AGENT][case]) for case, x in self.played[name].items()
            }
        return baselines

    def tables(self) -> Iterator[str]:
        """One for the return, and one for each key of `info`."""
        cases = [(case, {name: own[case] for name, own in self.played.items()}) for case in self.played[AGENT]]
        cases += [(ALL, self.overall)] * (len(cases) > 1)
        for key in self.overall[AGENT].columns():
            lines = [["Scenario", "Policy", f"Mean {key} (95% interval)", "Less the agent's (95% interval)"]]
            for case, results in cases:
                for name, own in results.items():
                    difference = "" if name == AGENT else _cell(own.differences(results[AGENT]).get(key, []))
                    lines.append([case * (name == AGENT), name, _cell(own.columns().get(key, [])), difference])
            columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
            padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
            yield "\n".join("   ".join(line).rstrip() for line in zip(*padded, strict=True))


def _cell(column: Column) -> str:
    mean, interval = summarize(column).values()
    if mean is None:
        return "-"
    return figure(mean) + (f" ({figure(interval[0])} to {figure(interval[1])})" if interval else "")
