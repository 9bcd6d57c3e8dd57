"""Which files make up a checkpoint, and its digest. The Recorder and the judge share these rules.

The rules are numbered, and a record says which chose its files. Released rules never change, or the checkpoints
that they recorded would stop matching.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from rl_gate_tape import folders, storage
from rl_gate_tape.errors import InputError

# A record that names no rules was made under the first.
FIRST_RULES, _SECOND_RULES, FILE_RULES = 1, 2, 3
DISTRIBUTED_METADATA = ".metadata"

_WEIGHTS = re.compile(r".*\.(safetensors|pt|pth|bin|ckpt|npz|npy|zip|gguf|onnx|h5|keras|msgpack|distcp)")
# RLlib saves only pickles, which are hashed and never opened. The others rebuild the module and its connectors.
_RLLIB_WEIGHTS = "module_state.pkl"
_RLLIB_STATE = re.compile(r"(algorithm_)?state\.pkl|class_and_ctor_args\.pkl|(metadata|rllib_checkpoint)\.json")
_TRAINING_STATE = re.compile(
    r"(.*[._-])?(optim|optimizer|rng_state|random_states|extra_state|replay_buffer)([._-].*)?"
    r"|(scheduler|scaler|training_args|evaluations|data)\.\w+"
)
_CONFIGURATION = re.compile(
    r".*config.*\.(json|ya?ml|toml)|.*\.index\.json|.*vecnormalize.*\.pkl"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template|spiece).*"
)
_ALSO_NEEDED = re.compile(
    r".*\.(tiktoken|model|spm|bpe|vocab|jinja2?|onnx[._]data)|.*\.index\..+\.json|.*vec_normalize.*\.pkl"
    r"|.*[._-](tokenizer|vocab|merges)\.(json|txt)|(tekken|params|modules|normalizer)\.json"
    r"|bpe\.codes|dict\.txt|\.metadata|.*\.(pt|pth|ckpt)\.tar|(model|policy|actor|params)([._-].*)?\.(pkl|pickle)"
)
# ms-swift takes the base model, the template and its plugins from the first, and verl a LoRA's scale from the second.
_LOADING_ARGUMENTS = ("args.json", "lora_train_meta.json")
_MODEL_CODE = re.compile(r"(modell?ing|configuration|tokenization|(\w+_)?processing|feature_extraction)(_.*)?\.py")
# A trainer's output folder holds the final model beside its earlier checkpoints.
_OTHER_FOLDER = re.compile(r"\..*|checkpoint-\d+|global_step_?\d+")


def is_weight_file(name: str) -> bool:
    base = PurePosixPath(name).name.lower()
    return base == _RLLIB_WEIGHTS or (bool(_WEIGHTS.fullmatch(base)) and not _TRAINING_STATE.fullmatch(base))


def list_files(path: Path) -> dict[str, Path]:
    """Every file of a checkpoint by its relative name."""
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise _not_found(path)
    found = {}
    for folder, names in folders.walk(str(path), _OTHER_FOLDER.fullmatch, aliases=True):
        files = (Path(folder, name) for name in names if not name.startswith(".") or name == DISTRIBUTED_METADATA)
        found.update({file.relative_to(path).as_posix(): file for file in files})
    return dict(sorted(found.items()))


def weight_files(path: Path) -> dict[str, Path]:
    """A file named on its own is weights, whatever it is called."""
    return {name: file for name, file in list_files(path).items() if file == path or is_weight_file(name)}


def model_files(path: Path) -> dict[str, int]:
    """The names of the files that make up the model, each with the first rules that took it in."""
    files = list_files(path)
    # A model's code imports its neighbours, whatever they are called.
    with_code = {file.parent for file in files.values() if _shows_custom_code(file)}
    is_rllib = any(file.stem == "module_state" for file in files.values())
    found = {}
    for name, file in files.items():
        base = file.name.lower()
        is_rllibs = is_rllib and (base == _RLLIB_WEIGHTS or _RLLIB_STATE.fullmatch(base))
        if file != path and (is_rllibs or base in _LOADING_ARGUMENTS):
            found[name] = FILE_RULES
        elif file == path or is_weight_file(name) or _CONFIGURATION.fullmatch(base):
            found[name] = FIRST_RULES
        elif _ALSO_NEEDED.fullmatch(base) or (base.endswith(".py") and file.parent in with_code):
            found[name] = _SECOND_RULES
    return found


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise _unreadable(path, error) from None


def small_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from None


def checkpoint_files(path: Path) -> dict[str, str]:
    """The `files` of an `rl_checkpoint`: weights, configuration and the model's code, without optimizer state."""
    if not weight_files(path):
        raise no_weights(path)
    return {name: file_sha256(path if path.is_file() else path / name) for name in model_files(path)}


def checkpoint_digest(files: Mapping[str, str]) -> str:
    """Equal to `sha256sum FILES | LC_ALL=C sort | sha256sum`."""
    lines = sorted(f"{sha256.lower()}  {name}\n".encode(errors="replace") for name, sha256 in files.items())
    return "sha256:" + hashlib.sha256(b"".join(lines)).hexdigest()


def no_weights(path: Path) -> InputError:
    return InputError(f"{path} holds no weight file (.safetensors, .pt, .bin, ...). Save the model there first.")


def _shows_custom_code(file: Path) -> bool:
    base = file.name.lower()
    is_config = base.endswith("config.json")
    return bool(_MODEL_CODE.fullmatch(base)) or (is_config and b'"auto_map"' in small_file(file))


def _not_found(path: Path) -> InputError:
    # Path has made one slash of the two.
    if url := re.fullmatch(r"([a-zA-Z][\w+.:-]+):/(.*)", path.as_posix(), re.DOTALL):
        shown = storage.shown(f"{url[1]}://{'/' * (url[1] == 'file')}{url[2]}")
        return InputError(f"{shown} is a URL, and weights must be local. Download them, and give that path.")
    return InputError(f"{path}: no such file or folder. Give the path that the weights were saved to.")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: {error.strerror}. Check the file and its permissions.")
