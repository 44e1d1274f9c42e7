"""Search for settings with Optuna. No trial scores a test item."""

import json
import shlex
from typing import Any

import optuna
import pytorch_lightning as pl
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState
from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.errors import Diverged, UserError
from lit_gnn.schema import derive_seed
from lit_gnn.workflows.fit import train
from lit_gnn.workflows.flags import options_of, read_yaml
from lit_gnn.workflows.folder import write_config
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run
from lit_gnn.workflows.series import Series

ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
REPORTS = 20  # of each trial's progress; a report for every epoch would cost more than the epoch


def add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=40, help="The study's trials in all, over every worker.")
    parser.add_argument("--space", type=str | None, help="A YAML file: options and their choices or ranges.")


def read_space(name: str | None, run: Run) -> dict[str, Any]:
    """The given space, or those options of the task's own that this model has."""
    if name is None:
        task = run.problem.kind.lower()
        known = set(options_of(run.settings))
        return {option: values for option, values in read_yaml(f"spaces/{task}").items() if option in known}
    space = read_yaml(name)
    for option, values in space.items():
        is_range = isinstance(values, dict) and {"low", "high"} <= values.keys() <= {"low", "high", "log"}
        if not (is_range or isinstance(values, list) and values):
            raise UserError(f"{name}: {option} needs a list of choices, or low and high, with log if wanted.")
        if option.startswith(("seed_everything", "data.split.", "model.monitor")) and option != "data.split.hide":
            raise UserError(f"{name}: {option} changes what is measured, so trials could not be compared.")
    return space


def draw(trial: optuna.trial.BaseTrial, option: str, values: Any) -> Any:
    if isinstance(values, list):
        return json.loads(trial.suggest_categorical(option, [json.dumps(value) for value in values]))
    low, high, log = values["low"], values["high"], values.get("log", False)
    try:
        if isinstance(low, int) and isinstance(high, int):
            return trial.suggest_int(option, low, high, log=log)
        return trial.suggest_float(option, float(low), float(high), log=log)  # YAML reads 1e-4 as text
    except ValueError as error:
        raise UserError(f"The range of {option} is not valid: {error}") from error


class Prune(pl.Callback):
    def __init__(self, trial: optuna.Trial, run: Run) -> None:
        self.trial, self.saver = trial, run.saver
        self.every = max((run.trainer.max_epochs or 0) // REPORTS, 1)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        done = trainer.current_epoch + 1
        if done % self.every == 0 and self.saver.best_score is not None:
            self.trial.report(self.saver.best_score, done // self.every)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def _try(series: Series, study: optuna.Study, space: dict[str, Any]) -> None:
    trial = study.ask()
    # By trial, so that a continued study and other workers draw new settings, and one worker repeats exactly.
    study.sampler = optuna.samplers.TPESampler(seed=derive_seed(series.program.config.seed_everything, trial.number))
    try:
        # The first trial is the config as it stands, so the result is never worse than that.
        untried = not study.get_trials(deepcopy=False, states=ENDED) and trial.number == len(_failed(study))
        changes = {} if untried else {option: draw(trial, option, values) for option, values in space.items()}
        trial.set_user_attr("changes", changes)
        run = series.run(series.config(changes), f"trial{trial.number}", keeps_files=False)
        run.trainer.callbacks.insert(0, Prune(trial, run))  # type: ignore[attr-defined]
        train(run, test=False)
        study.tell(trial, run.saver.best_score)
        outcome = f"val {run.model.monitor} {run.saver.best_score:.4f}"
    except (optuna.TrialPruned, Diverged) as stop:
        study.tell(trial, state=TrialState.PRUNED)
        outcome = "diverged" if isinstance(stop, Diverged) else "pruned"
    except BaseException:
        study.tell(trial, state=TrialState.FAIL)
        raise
    print(f"trial {trial.number}: {outcome}", flush=True)


def _failed(study: optuna.Study) -> list[Any]:
    return study.get_trials(deepcopy=False, states=[TrialState.FAIL])


def _write_best(series: Series, study: optuna.Study) -> None:
    if study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        write_config(
            series.folder / "best.yaml", series.program.plain(series.config(study.best_trial.user_attrs["changes"]))
        )


def main(command: str, args: list[str]) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    program = Program(command, args, add_options)
    series, config = Series(program, args), program.config
    if config.trials < 1:
        raise UserError("--trials must be at least 1.")
    first = series.run(config, "", keeps_files=False).try_out()
    space = read_space(config.space, first)
    example = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    series.config({option: draw(example, option, values) for option, values in space.items()})
    series.claim(first, [], space=space)
    study = optuna.create_study(
        study_name="tune",
        storage=JournalStorage(JournalFileBackend(str(series.folder / "trials.log"))),
        direction="maximize" if first.model.mode == "max" else "minimize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=REPORTS // 4),
        load_if_exists=True,
    )
    with series.saying_how_to_go_on():
        while len(study.get_trials(deepcopy=False, states=ENDED)) < config.trials:
            _try(series, study, space)
            _write_best(series, study)
    if not (series.folder / "best.yaml").exists():
        raise UserError("Every trial diverged. Lower the learning rate or its range.")
    best = study.best_trial
    print(f"\nBest: trial {best.number}, val {first.model.monitor} {best.value:.4f}")
    print(*(f"  {option}: {value}" for option, value in best.user_attrs["changes"].items()), sep="\n")
    print(f"To train and test it: lit-gnn fit --config {shlex.quote(str(series.folder / 'best.yaml'))}")
