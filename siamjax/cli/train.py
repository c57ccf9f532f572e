"""Train a model from a recipe. Run the same command again to resume it.

Usage: siamjax train --recipe=NAME --data=PATH[@WEIGHT] ... --workdir=DIRECTORY [FLAGS]

Every field of the recipe is a flag too, such as --steps, --init or --optimizer.learning_rate.
`siamjax train --recipe=NAME --help` lists them. The work directory is itself a --model.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags as absl_flags

from siamjax.cli import common, process, recipe_flags
from siamjax.errors import InputError
from siamjax.io.paths import write_atomically
from siamjax.registry import require_known

if TYPE_CHECKING:
    from siamjax.training.base import Recipe


def define_flags(flags: absl_flags.FlagValues) -> None:
    def define_string(name: str, help: str) -> None:
        absl_flags.DEFINE_string(name, "", help, flag_values=flags)

    def define_count(name: str, default: int, help: str) -> None:
        absl_flags.DEFINE_integer(name, default, help, lower_bound=default, flag_values=flags)

    define_string("recipe", "The name of a recipe, such as siamvit-tiny or fine-tune-tiny.")
    absl_flags.DEFINE_multi_string(
        "data", [], "A dataset, with its weight in the mix; repeat for more.", flag_values=flags
    )
    for part in ("backbone", "matcher", "head"):
        define_string(part, f"A {part} to replace the recipe's; an unknown name lists the choices.")
    define_string("workdir", "The directory for checkpoints, logs and the model.")
    absl_flags.DEFINE_bool(
        "small", False, "Shrink the recipe, to try it in seconds.", flag_values=flags
    )
    define_string(
        "sheet", "Write an image of training pairs to this new .png file, and do not train."
    )
    define_string("validate", "A dataset to track and score at each checkpoint.")
    define_count(
        "checkpoint_every", 0, "Steps between checkpoints; 0 for a tenth, and 1,000 at most."
    )
    define_string("coordinator", "Multi-host: the HOST:PORT at which process 0 listens.")
    define_count("processes", 1, "Multi-host: the number of processes.")
    define_count("process", 0, "Multi-host: this process's index, from 0.")


def define_more_flags(flags: absl_flags.FlagValues, words: list[str]) -> None:
    """Adds the flags of the recipe that `words` name."""
    first = absl_flags.FlagValues()
    define_flags(first)
    absl_flags.DEFINE_string("init", "", "Determines a fine-tuning's flags.", flag_values=first)
    try:
        first(["train", *words], known_only=True)
    except absl_flags.Error:
        return  # The full parse reports it.
    if first.recipe:
        recipe_flags.define_config_flags(_select_recipe(first, first.init), flags)


def run(flags: absl_flags.FlagValues, args: list[str]) -> int:
    common.reject_arguments("train", args)
    init = flags.init if "init" in flags and flags["init"].present else ""
    recipe = recipe_flags.apply_config_flags(_select_recipe(flags, init), flags)
    if not flags.data or not (flags.workdir or flags.sheet):
        missing = "--workdir" if flags.data else "--data"
        raise InputError(f"There is no {missing}; expected --data=PATH and --workdir=DIRECTORY.")
    if flags.sheet:
        return _write_sheet(recipe, flags.data, Path(flags.sheet).expanduser())

    from siamjax.training import distributed, loop, validation

    distributed.join_processes(flags.coordinator, flags.processes, flags.process)
    validate = validation.make_validator(flags.validate) if flags.validate else None
    directory = Path(flags.workdir).expanduser()
    options = loop.TrainingOptions(flags.checkpoint_every, validate, process.log_message)
    loop.train(recipe, flags.data, directory, options)
    process.log_message(f"Done; use it as --model={directory}.")
    return 0


def _select_recipe(flags: absl_flags.FlagValues, init: str) -> "Recipe":
    from siamjax.training.recipes.catalog import RECIPES
    from siamjax.training.recipes.parts import replace_parts
    from siamjax.training.recipes.siamvit import adapt_recipe
    from siamjax.training.workdir import read_recipe

    require_known("recipe", flags.recipe, RECIPES)
    stored = read_recipe(Path(flags.workdir).expanduser()) if flags.workdir else None
    recipe = adapt_recipe(flags.recipe, init, stored) or RECIPES[flags.recipe]
    recipe = replace_parts(recipe, flags.backbone, flags.matcher, flags.head)
    return recipe.shrink() if flags.small else recipe


def _write_sheet(recipe: "Recipe", data: list[str], path: Path) -> int:
    import cv2

    from siamjax.training.learners.supervised import Supervised
    from siamjax.training.pair_preview import draw_pair_preview

    if not isinstance(recipe, Supervised):
        raise InputError(
            "This recipe trains on episodes; expected one that uses pairs for --sheet."
        )
    if path.suffix.lower() != ".png" or path.exists():
        raise InputError(f"--sheet is {str(path)!r}; expected a .png file that does not exist yet.")
    image = cv2.cvtColor(draw_pair_preview(recipe, data), cv2.COLOR_RGB2BGR)
    write_atomically(path, cv2.imencode(".png", image)[1].tobytes())
    return 0
