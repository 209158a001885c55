"""What sheeprl-eval does."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from sheeprl import scoped
from sheeprl.config.schema import EvalCommand, Scenario
from sheeprl.data.files import NpzWriter
from sheeprl.envs import rows
from sheeprl.envs.suites.headless import can_open_windows
from sheeprl.errors import UserError
from sheeprl.evaluation.comparison import AGENT, Comparison, Contender, baseline_of, env_changes, scenarios_of
from sheeprl.evaluation.episodes import AgentPolicy, conditions, play
from sheeprl.evaluation.results import Results, save_results
from sheeprl.nn.device import choose_device, float32_on_cpu
from sheeprl.policy.loading import Loaded, load
from sheeprl.reporting.display import open_display
from sheeprl.reporting.dreams import save_dream
from sheeprl.runs.folder import RunFolder, new_version
from sheeprl.text import file_name

log = logging.getLogger(__name__)


def evaluate(
    options: EvalCommand,
    factory: Callable[..., Any] | None = None,
    scenarios: Any = None,
    baselines: Sequence[Any] = (),
) -> dict[str, Any]:
    """Return what `results.json` holds. `scenarios` and `baselines` come from Python, in place of the options'."""
    if options.watch and not can_open_windows():
        raise UserError("watch=True needs a display, and there is none. Record a video with env.capture_video=True.")
    with scoped.one_run_at_a_time, open_display() as display, float32_on_cpu(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(options.num_threads)
        given = options.scenarios if scenarios is None else scenarios
        cases = {"": Scenario()} if given is None else scenarios_of(given)
        device = choose_device(options.fabric.accelerator, "fabric.accelerator")
        agent = load(options.checkpoint_path, device, options.trust, factory, options.env)
        contenders = {AGENT: Contender(AgentPolicy(agent.player, options.greedy))}
        for name, baseline in (baseline_of(own, agent, options) for own in baselines or options.baselines):
            contenders[name + f" {len(contenders)}" * (name in contenders)] = baseline
        beside = (RunFolder.around(agent.path) or RunFolder(agent.path.parent)).path / "evaluation"
        parent = beside if options.output_dir is None else Path(options.output_dir).expanduser()
        folder = new_version(parent, "Set output_dir to a place that you can write to.")
        undo.callback(lambda: None if any(folder.iterdir()) else folder.rmdir())
        display.status.phase = "evaluating"
        return _evaluate(options, agent, contenders, cases, folder)


def _evaluate(
    options: EvalCommand, agent: Loaded, contenders: dict[str, Contender], cases: dict[str, Scenario], folder: Path
) -> dict[str, Any]:
    config = agent.env.config(options.env)
    configs = {name: agent.env.config(env_changes(case, options.env)) for name, case in cases.items()}
    seed = config.seed if options.seed is None else options.seed
    log.info("Evaluating %s on %s, from seed %d", agent.path, config.env.id, seed)
    record = None if options.record is None else NpzWriter(Path(options.record).expanduser())
    played: dict[str, dict[str, Results]] = {name: {} for name in contenders}
    for number, (name, case) in enumerate(cases.items()):
        first = seed if case.seed is None else case.seed
        for who, contender in contenders.items():
            shown = (folder / f"{number}_{file_name(name)}" if name else folder, None, record, options.watch)
            seeds, own = range(first, first + options.episodes), contender.config_for(configs[name])
            results = play(contender.policy, own, seeds, *(shown if who == AGENT else ()))
            assert results is not None
            played[who][name] = results
    comparison, named = Comparison(played), "" not in cases
    scenarios = {
        name: x.to_dict() | {"env": configs[name].to_stored()["env"]} for name, x in played[AGENT].items() if named
    }
    found = comparison.overall[AGENT].to_dict() | conditions(config, agent.path, agent.policy_step, options.greedy)
    found |= {"scenarios": scenarios, "baselines": comparison.baselines_to_dict(named)}
    shown_text = "\n\n".join(comparison.tables()) if named or len(contenders) > 1 else comparison.overall[AGENT]
    log.info("%s\nResults: %s", shown_text, save_results(found, folder))
    if record:
        log.info("Episodes: %s", record.folder)
    for videos in sorted(folder.rglob("test_videos")):
        log.info("Videos: %s", videos)
    if options.dream:
        player, opening = agent.player, rows.stack(comparison.overall[AGENT].opening)
        for file in save_dream(player.networks, player.codec, player.device, opening, folder / "dream").values():
            log.info("Dream: %s", file)
    return found
