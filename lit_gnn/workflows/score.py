"""validate and test: score a checkpoint on one part of its own split."""

from lit_gnn.reports import terminal
from lit_gnn.tasks import calibration
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run
from lit_gnn.workflows.tracking import tracked, tracker


def main(command: str, args: list[str]) -> None:
    run = Run(Program(command, args)).prepare()
    stage = "val" if command == "validate" else "test"
    run.say(*terminal.data_lines(run.data.batcher, run.model))
    with tracked(run):
        scores = run.score(stage)
        if (experiment := tracker(run)) is not None:
            experiment.summary.update({f"{stage}/{name}": value for name, value in scores.items()})
    run.say(*terminal.result_lines({stage: scores} | calibration.chosen(run.model)))
