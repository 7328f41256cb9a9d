"""How a new config, or a new window, changes an experiment's plan."""

from msgspec.structs import replace

from lagwise.config.schema import Experiment
from lagwise.durations import format_duration
from lagwise.errors import UsageError
from lagwise.plan import ExperimentPlan, Model, Window
from lagwise.policies import policy_for

MAX_WINDOWS = 64
MAX_FORMER_FEATURES = 4


def first_plan(model: Model) -> ExperimentPlan:
    return ExperimentPlan(model, (Window(0, starting_window_ms(model.experiment)),))


def starting_window_ms(experiment: Experiment) -> int:
    """An automatic window starts as wide as it may, so that it misses nothing while it learns."""
    if experiment.window_ms == "auto":
        return experiment.longest_window_ms
    return experiment.window_ms


def with_model(plan: ExperimentPlan, model: Model) -> ExperimentPlan:
    """Keeps the generation, and so all that was learnt, unless stored rows would change meaning."""
    if _meaning(model) == _meaning(plan.model):
        return replace(plan, model=replace(model, generation=plan.model.generation))
    features = plan.model.experiment.features
    former = (features, *(each for each in plan.former_features if each != features))
    horizon_ms = model.experiment.horizon_ms
    windows = tuple(Window(w.start_ms, min(w.window_ms, horizon_ms)) for w in plan.windows)
    return ExperimentPlan(model, windows, former[:MAX_FORMER_FEATURES], plan.excluded)


def check_window(window_ms: int, horizon_ms: int) -> None:
    if not 0 < window_ms <= horizon_ms:
        limit = format_duration(horizon_ms)
        raise UsageError(f"a window must be above 0 and within the horizon, {limit}")


def with_window(plan: ExperimentPlan, start_ms: int, window_ms: int) -> ExperimentPlan:
    if window_ms == plan.windows[-1].window_ms:
        return plan
    earlier = [plan.windows[0], *(w for w in plan.windows[1:] if w.start_ms < start_ms)]
    return replace(plan, windows=(*earlier, Window(start_ms, window_ms))[-MAX_WINDOWS:])


def _meaning(model: Model) -> object:
    experiment, policy = model.experiment, policy_for(model.experiment)
    return (
        (experiment.features, experiment.categories, policy.arm_features.names),
        (experiment.reward, experiment.reward_range, experiment.horizon_ms, model.skew_ms),
        (dict(policy.logged), policy.slate_size),
    )
