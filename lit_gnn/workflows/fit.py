"""Train, calibrate the best weights on validation data, and test them."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from jsonargparse import Namespace
from pytorch_lightning.callbacks import EarlyStopping

from lit_gnn.callbacks.checkpoint import early_stop
from lit_gnn.data.keys import mix, order_of
from lit_gnn.data.loading import triples
from lit_gnn.data.loading.batches import Batches
from lit_gnn.errors import UserError
from lit_gnn.process import signals
from lit_gnn.process.startup import peak_mb
from lit_gnn.process.waiting import waiting
from lit_gnn.reports import terminal
from lit_gnn.saving.checkpoints import save_tensors
from lit_gnn.saving.files import atomic, write_json
from lit_gnn.tasks import TripleTask, calibration
from lit_gnn.workflows.folder import check_free, claimed, folder_for, is_requeued_into, job_mark
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run
from lit_gnn.workflows.tracking import track_results, tracked, tracker
from lit_gnn.workflows.trainer import NoProfiler

MAX_RESCORED = 50_000


def train(run: Run, resume: str | None = None, test: bool = True, loud: bool = False) -> dict[str, Any]:
    """The results of one fit. Without `test`, no test item is scored."""
    model, data, saver = run.model, run.data, run.saver
    writes = run.folder is not None and run.trainer.is_global_zero
    in_place = bool(resume and run.folder and run.folder.resolve() == Path(resume).resolve().parent)
    if run.folder and writes and not in_place:
        check_free(run.folder)
    saver.clock_start = time.perf_counter()
    run.prepare()
    data.check_unchanged()
    for stage in ["val", "test"] if test else ["val"]:
        run.problem.examples(stage)  # too dense a graph fails here, before any training
    saver.clock_start += run.problem.read_seconds
    if loud:
        run.say(*terminal.data_lines(data.batcher, model), *run.device_notes, *filter(None, [model.origin]))
    if run.patience is not None:
        stopping = EarlyStopping(
            f"val/{model.monitor}", 0, run.patience, mode=model.mode, check_on_train_epoch_end=False
        )
        run.trainer.callbacks.insert(0, stopping)  # type: ignore[attr-defined]
    with run.saying_how_to_go_on(), ExitStack() as stack:
        if run.folder and writes:
            stack.enter_context(claimed(run.folder, run.settings, in_place, run.job_mark))
        stack.enter_context(tracked(run))
        run.call("fit", ckpt_path=resume and Path(resume).absolute(), weights_only=True)
        if not saver.history:
            raise UserError("No epoch ran. Raise --trainer.max_epochs, or whichever limit of the Trainer is 0.")
        if resume and loud and run.checkpoint and len(saver.history) == run.checkpoint["epoch"] + 1:
            run.say(_why_no_epoch_ran(run))
        results = _conclude(run, round(saver.seconds, 3), test)
        if run.folder and writes:
            _write_outcome(run, run.folder, results | {"peak_mb": peak_mb()})
        run.wait_for_ranks()  # no rank goes on before the model is on disk
        if run.folder and writes and loud and run.settings["report"]:
            from lit_gnn.reports.report import add_report

            data.serve(model.needs, model.device)
            with waiting("Fitting baselines and writing the report"):
                add_report(run.folder, model, data.batcher, results, saver.history, tracker(run))
            write_json(run.folder / "results.json", results | {"peak_mb": peak_mb()})
        track_results(run, results)
    return results | {"peak_mb": peak_mb()}


def _why_no_epoch_ran(run: Run) -> str:
    done = len(run.saver.history)
    if (stopping := early_stop(run.trainer)) is not None:
        return (
            f"No further epoch ran: the run stopped early after {done} epochs, by its {stopping.monitor}. To train "
            f"on, give a patience above {stopping.wait_count}, or --patience null."
        )
    return f"No further epoch ran after the run's {done}. Raise --trainer.max_epochs, or the limit that ended it."


def _write_outcome(run: Run, folder: Path, results: dict[str, Any]) -> None:
    """Replaces the model and its scores together, so that a results.json always describes the best.ckpt beside it."""
    with atomic(folder / "split.parquet") as scratch:
        pq.write_table(run.problem.split_table(), scratch)
    with signals.held_back(), atomic(folder / "results.json") as scores, atomic(folder / "best.ckpt") as model:
        save_tensors(run.saver.best_checkpoint(run.trainer, run.model), model)
        write_json(scores, results)
        for outdated in ("results.json", "report.html"):  # a kill between the two renames then leaves no scores
            (folder / outdated).unlink(missing_ok=True)


def _some_training_items(run: Run) -> Batches:
    """To be scored, each with its own label hidden. Every rank gets the same ones."""
    problem, rows = run.problem, run.problem.prepared.parts.items("train")
    rows = rows[order_of(mix(problem.prepared.keys[rows], problem.split_seed))[:MAX_RESCORED]]
    jobs = [(make_view, problem.examples_of(some)) for make_view, some in problem.training_rounds(rows)]
    return replace(run.data.batcher, rank=0, ranks=1).jobs(jobs)


def _conclude(run: Run, train_s: float, test: bool) -> dict[str, Any]:
    model, saver = run.model, run.saver
    model.load_state_dict(saver.best_weights)
    if isinstance(model, TripleTask):
        with waiting("Fitting the reranker"):
            model.fit_reranker(triples.validating(replace(run.data.batcher, rank=0, ranks=1)), run.problem.device)
    # A profiler has given its report, and would repeat it after each further loop.
    run.trainer.profiler = NoProfiler()  # type: ignore[attr-defined]
    loggers, run.trainer.loggers = run.trainer.loggers, []  # this is no further point of the curve
    run.score("val")
    run.trainer.loggers = loggers
    calibration.calibrate(model)
    if model.objective.keeps_total:
        calibration.match_total(model, _some_training_items(run), run.problem.device)
    results: dict[str, Any] = {"val": model.score("val")} | ({"test": run.score("test")} if test else {})
    results |= {"counts": run.problem.counts(), "monitor": model.monitor, **calibration.chosen(model)}
    results |= {"epochs": len(saver.history), "best_epoch": saver.best_epoch, "train_s": train_s}
    return results | {"parameters": sum(parameter.numel() for parameter in model.parameters())}


def start(program: Program, mark: str | None = None) -> Run:
    """`mark` names this command of a SLURM job, which after a requeue goes on from its own last save."""
    config = program.config
    if config.ckpt_path and not config.run_dir:
        folder = Path(config.ckpt_path).parent
    else:
        folder = folder_for(config.run_dir, mark)
    if is_requeued_into(folder, mark) and not (config.ckpt_path and folder.samefile(Path(config.ckpt_path).parent)):
        program.go_on_from(folder / "last.ckpt")
    if program.checkpoint is not None:
        _check_can_go_on(config, program.checkpoint)
    return Run(program, folder=folder, job_mark=mark)


def _check_can_go_on(config: Namespace, checkpoint: dict[str, Any]) -> None:
    if "loops" not in checkpoint:
        raise UserError(
            f"{config.ckpt_path} holds weights only. Go on from the run's last.ckpt, or start a new run from "
            "these weights with --model.pretrained."
        )
    if 0 <= (config.trainer.max_epochs or -1) <= checkpoint["epoch"]:
        raise UserError(f"The run is past --trainer.max_epochs {config.trainer.max_epochs} already. Raise it.")


def fit(run: Run, resume: str | None) -> None:
    results = train(run, resume, loud=True)
    page = [f"Report: {run.folder}/report.html"] if "remarks" in results else []
    run.say(*terminal.result_lines(results), *page, f"Run folder: {run.folder}")


def main(command: str, args: list[str]) -> None:
    program = Program(command, args)
    fit(start(program, job_mark(args)), program.config.ckpt_path)
