"""The arguments that make a checkpoint's task again."""

from collections.abc import Sequence
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from lit_gnn.errors import UserError
from lit_gnn.saving import trust
from lit_gnn.saving.described import UNSAVED


def stored_arguments(
    cls: type, checkpoint: dict[str, Any], path: str, given: set[str], trusted: Sequence[str]
) -> dict[str, Any]:
    """Those of `cls` that the caller has not `given`, with their encoder and head made."""
    own = checkpoint["lit_gnn"]
    if own["network"]["sizes"] is None:
        raise UserError(f"{path} came from a plain Trainer under 0.1.0. Pass it to a Trainer as ckpt_path.")
    stored = own["config"]["model"]["init_args"] if own["config"] else checkpoint.get("hyper_parameters", {})
    options = {name: value for name, value in stored.items() if name not in given}
    for option, class_name in trust.texts(options):
        if option.endswith(UNSAVED):
            name = option.partition(".")[0]
            raise UserError(f"{path} could not keep the {class_name} in `{name}`. Give `{name}=` again.")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, "model", skip=given, instantiate=False, fail_untyped=False)
    with trust.only_trusted_imports(trusted, path):
        try:
            parsed = parser.parse_object({"model": options})
        except ArgumentError as error:
            raise UserError(f"It is not a {cls.__name__}'s. {' '.join(str(error).split())[:300]}") from error
        dumped = trust.as_plain_data(parser, parsed)
    trust.check(dumped, trusted, path)
    return dict(parser.instantiate(parsed).model)
