"""Compare an export with the checkpoint that it is said to be made from.

There are three outcomes. It is shown to be faithful, and the evidence is named. It is shown not to be, and `Unfaithful`
is raised. Or neither can be shown, and the doubts say why.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from rl_gate.evidence.exports import ExportEvidence
from rl_gate.evidence.weights import MIN_KEPT, too_little_left
from rl_gate.weights.exports import lora_merge
from rl_gate.weights.exports.config_files import read_json
from rl_gate.weights.exports.lora_merge import Merged, is_lora
from rl_gate.weights.exports.pairing import (
    A_COPY,
    A_MERGE,
    Expected,
    Origin,
    Paired,
    by_name,
    pair_up,
    some,
    under_the_exports_names,
)
from rl_gate.weights.exports.rounding import (
    Kept,
    Named,
    Unfaithful,
    casts_between,
    half_types_in,
    kept_by_a_cast,
    kept_by_its_values,
    on_all_cores,
)
from rl_gate.weights.exports.settings import differences
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote
from rl_gate_tape.weights import checksums
from rl_gate_tape.weights.checkpoints import INDEX, model_files, shards_by_tensor, weight_files
from rl_gate_tape.weights.layouts import as_fused
from rl_gate_tape.weights.opening import NotComparable, model_tensors
from rl_gate_tape.weights.ranks import DISTRIBUTED_METADATA
from rl_gate_tape.weights.stored_tensors import StoredTensor
from rl_gate_tape.weights.tensor_hashes import (
    HALF_TYPES,
    Found,
    TensorHash,
    kept_in_16_bits,
    look_for,
    sample_stored,
    saved_by_size,
)

# Where trainers put a reference policy, a critic, or the same model once more. verl's tokenizer is in the last.
_ASIDE = ("ref", "critic", "lora_adapter", "huggingface")
_HEAD = "lm_head.weight"
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|shared|word_embeddings|embed_in|tok_embeddings)\.weight$")


class ModelFolder:
    def __init__(self, path: Path, aside: Collection[str] = ()) -> None:
        """`aside` are the subfolders to leave out. What lies in `huggingface` counts as the folder's own instead."""
        self.path, self._top = path, ""
        names = [name for name in model_files(path) if not set(name.split("/")[:-1]) & (set(aside) - {"huggingface"})]
        if path.is_dir() and names:
            self._top = posixpath.commonpath([posixpath.dirname(name) for name in names])
        # A distributed checkpoint's list of shards belongs with them.
        weights = weight_files(path) | {name: path / name for name in names if name.endswith(DISTRIBUTED_METADATA)}
        own = {posixpath.relpath(name, self._top or "."): name for name in names}
        if "huggingface" in aside:
            has_weights = any(name in weights for short, name in own.items() if "/" not in short)
            inner = {short: own.pop(short) for short in list(own) if short.startswith("huggingface/")}
            own |= {
                short.partition("/")[2]: name for short, name in inner.items() if not (has_weights and name in weights)
            }
        self.weights = {short: weights[name] for short, name in own.items() if name in weights}
        self.files = {short: path / name for short, name in own.items() if name not in weights}

    @cached_property
    def tensors(self) -> Named:
        """Those of a subfolder have its name before theirs."""
        folders = {file: short[: short.rfind("/") + 1] for short, file in self.weights.items()}
        found = model_tensors(self.path).values()
        return [(folders[each.file] + each.name, each) for each in found if each.file in folders]

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.files.get("config.json"))

    @property
    def is_an_adapter(self) -> bool:
        return any(is_lora(name) and "/" not in name for name, _ in self.tensors)

    @property
    def lora_config(self) -> dict[str, Any]:
        """peft's. verl has one in a subfolder, or else only its own note of the rank and the scale."""
        peft = self.files.get("adapter_config.json") or self.path / self._top / "lora_adapter/adapter_config.json"
        return read_json(peft if peft.is_file() else self.files.get("lora_train_meta.json"))


class BaseFolder(ModelFolder):
    @cached_property
    def tensors(self) -> Named:
        """A download often has the model in several formats. A loader takes the first of these."""
        try:
            for pattern in (r"model[^/]*\.safetensors", r"pytorch_model[^/]*\.bin"):
                if files := [file for name, file in self.weights.items() if re.fullmatch(pattern, name)]:
                    return [each for file in files for each in model_tensors(file).items()]
            return super().tensors
        except NotComparable as cause:
            raise InputError(f"the base model cannot be read: {cause}. Give a whole copy, as safetensors.") from None


class OnTape(NamedTuple):
    """What the tape says of the source. It may say nothing."""

    frozen: Sequence[str] = ()  # hashes of the tensors that a LoRA was trained on top of
    first: Sequence[str] = ()  # hashes of a few tensors of the first published version
    kept: float | None = 1.0  # the share of the training's update that the source has, which may be an export itself
    kept_in_16_bits: Mapping[str, float] = {}  # by type, the share of that which a cast would leave


@dataclass
class Compared:
    evidence: ExportEvidence | None = None
    doubts: list[str] = field(default_factory=list)
    kept: float | None = 1.0  # the share of the training's update that rounding left. None if nothing shows it.
    kept_in_16_bits: dict[str, float] | None = None  # for a later cast of the export, where the base model is known


def compare_export(source: Path, export: Path, base: Path | None, tape: OnTape, *, same_files: bool) -> Compared:
    """`same_files` says that the weight files are copies, which holds for any format."""
    folders = {part for name in model_files(export) for part in name.split("/")[:-1]}
    theirs, ours = ModelFolder(source, set(_ASIDE) - folders), ModelFolder(export)
    original = None if base is None else BaseFolder(base)
    result, changed = Compared(ExportEvidence.SAME_TENSORS), dict[str, Any]()
    is_a_merge = is_taken_out = False
    with _noting_doubts(result):
        if not same_files:
            result.kept = None  # Until the tensors have been compared.
            is_a_merge = theirs.is_an_adapter and not ours.is_an_adapter
            is_taken_out = _is_taken_out(theirs, ours)
            if is_a_merge:
                changed = _compare_a_merge(theirs, ours, original, tape, result)
            elif is_taken_out:
                _compare_an_adapter_taken_out(theirs, ours, result)
                result.kept = 1.0  # An adapter starts from zero, so rounding keeps its update.
            else:
                _compare_a_copy(theirs, ours, original, tape, result)
    if result.kept is not None:
        result.kept *= 1.0 if tape.kept is None else tape.kept
        if result.kept < MIN_KEPT:
            remedy = "Merge the adapter in float32, and save it so" if is_a_merge else "Keep the model in float32"
            advice = "" if base else ". That is an estimate, and --base measures it on every value"
            result.doubts.append(f"{too_little_left(result.kept)}. {remedy}{advice}")
        elif tape.kept is None:
            result.kept = None
    # Whoever waives a quantised model should see a wrong end token too. A GGUF file has its settings inside.
    is_worth_it = not result.doubts or (ours.config and (original or not is_a_merge))
    with _noting_doubts(result):
        if is_worth_it and not is_taken_out:
            of_base = original.files if original else {}
            found = differences(theirs.files, ours.files, of_base, changed if is_a_merge else None)
            result.doubts += dict.fromkeys(found)
    return replace(result, evidence=None) if result.doubts else result


@contextmanager
def _noting_doubts(result: Compared) -> Iterator[None]:
    try:
        yield
    except NotComparable as cause:
        result.doubts.append(str(cause))


def _compare_a_copy(
    source: ModelFolder, export: ModelFolder, base: ModelFolder | None, tape: OnTape, result: Compared
) -> None:
    expected = under_the_exports_names(by_name(source.tensors), export.tensors)
    paired = _pair_up(expected, source.config, export, A_COPY, result)
    trained = {name: new for name in paired.casts if isinstance(new := expected[name], StoredTensor)}
    shares = [
        tape.kept_in_16_bits[kind] if kind in tape.kept_in_16_bits else kept_by_its_values(trained.values(), kind)
        for kind in half_types_in(paired.casts.values())
    ]
    result.kept = None if None in shares else min((each or 0.0 for each in shares), default=1.0)
    if base is not None and not source.is_an_adapter and _may_be_the_start(base, tape):
        before = under_the_exports_names(by_name(base.tensors), export.tensors, _prefix(base, export))
        olds = [
            (name, old)
            for name, new in trained.items()
            if isinstance(old := before.get(name), StoredTensor) and new.is_float and old.shape == new.shape
        ]
        updates = on_all_cores(
            "measuring the update", olds, lambda name, old: kept_by_a_cast(old, trained[name], paired.casts[name])
        )
        if updates:
            changed = dict(compress(olds, (kept.whole for kept in updates)))
            _note_what_is_left(reduce(Kept.plus, updates), changed, export, result)


def _may_be_the_start(base: ModelFolder, tape: OnTape) -> bool:
    """Against an earlier model, such as the one before fine-tuning, the update would look larger than it is."""
    if not tape.first:
        return True
    found = _look_in(base.tensors, tape.first)
    return found.same > 0 and not found.different


def _look_in(tensors: Named, hashes: Sequence[str]) -> Found:
    """By their values alone. A tensor is read whole only if it has a wanted sample, or is part of a hash by size."""
    by_sample = {key: each for each in map(TensorHash.parse, hashes) for key in each.rounded}
    joined = {each.size for each in by_sample.values() if not each.name}

    def hashed(name: str, tensor: StoredTensor) -> TensorHash:
        sampled, kinds = sample_stored(tensor), {checksums.kind_of(tensor.dtype), *HALF_TYPES}
        wanted = [by_sample[key] for key in sampled.hash.rounded if key in by_sample]
        if sampled.hash.size not in joined or is_lora(name):
            # Unless both are float32, the trainer may have loaded it in another type.
            are_wide = all(each.float32 and sampled.hash.float32 for each in wanted)
            kinds = set() if not wanted else {"float32"} if are_wide else kinds
        return sampled.summed({kind: checksums.of_stored(tensor, kind) for kind in kinds}).hash

    floats = sorted(((name, each) for name, each in tensors if each.is_float and each.size), key=itemgetter(0))
    own = on_all_cores("reading the base model", floats, hashed)
    return look_for(hashes, map(str, [*own, *saved_by_size([each for each in own if any(each[5:])])]))


def _compare_a_merge(
    adapter: ModelFolder, export: ModelFolder, base: ModelFolder | None, tape: OnTape, result: Compared
) -> dict[str, Any]:
    """Returns the keys of the base's config.json that this adapter changes."""
    lora_merge.require_a_plain_lora(adapter.lora_config)
    tensors = by_name(adapter.tensors)
    is_whole = lora_merge.holds_its_base(tensors)
    if is_whole:
        weights, config = {}, adapter.config
    elif base is None:
        raise NotComparable("the source is a LoRA adapter, and no --base was given to work out the merge from")
    else:
        weights, config = by_name(base.tensors), base.config
        result.doubts += _doubts_on_the_base(weights, tensors, adapter.lora_config, base.path, tape.frozen)
    embedding = _tied_embedding(weights, config)
    if embedding:
        weights[_HEAD] = weights[embedding]
    model = lora_merge.merged_model(tensors, weights, adapter.lora_config)
    is_apart = embedding is not None and not model[embedding] is model[_HEAD] is weights[embedding]
    changed = _changed_config(model, weights, export, is_apart=is_apart)
    expected = under_the_exports_names(model, export.tensors, _prefix(base, export) if base else "")
    try:
        paired = _pair_up(expected, config, export, A_MERGE, result)
    except Unfaithful as error:
        hint = ""
        if beside := [name.partition("/")[0] for name, _ in export.tensors if is_lora(name)]:
            hint = f" Or give the adapter in {quote(beside[0])} as the export."
        elif is_apart:
            hint = (
                " The adapter trains the embedding or the output layer apart, and the base model ties them: load that "
                "with tie_word_embeddings=False, and copy its embedding to its output layer before the merge."
            )
        raise Unfaithful(f"{error}{hint}") from None
    if not paired.kept.along > 0:
        raise Unfaithful(
            "it is the base model: the adapter was left out, or rounding erased all of it. "
            "Merge the adapter in float32, and save it so."
        )
    adapted = {name: each.base for name, each in expected.items() if isinstance(each, Merged)}
    _note_what_is_left(paired.kept, adapted, export, result)
    result.evidence = ExportEvidence.MERGED if is_whole or tape.frozen else ExportEvidence.MERGED_ON_GIVEN_BASE
    return changed


def _is_taken_out(source: ModelFolder, export: ModelFolder) -> bool:
    return all(is_lora(name) for name, _ in export.tensors) and lora_merge.holds_its_base(dict(source.tensors))


def _compare_an_adapter_taken_out(source: ModelFolder, export: ModelFolder, result: Compared) -> None:
    """From a whole state dict, as verl's merger does it. The frozen weights and their files stay with the base."""
    trained = {name: each for name, each in source.tensors if is_lora(name) or ".modules_to_save." in name}
    _pair_up(under_the_exports_names(trained, export.tensors), {}, export, A_COPY, result)
    was, now = (lora_merge.scales_of(dict(export.tensors), each.lora_config) for each in (source, export))
    ranks = {each.lora_config.get("r") for each in (source, export)}
    if was != now or len(ranks) > 1:
        result.doubts.append("its adapter_config.json gives another rank or scale than the source was trained with")


def _pair_up(
    expected: Mapping[str, Expected], config: Mapping[str, Any], export: ModelFolder, origin: Origin, result: Compared
) -> Paired:
    if any(export.config.get(key) and not config.get(key) for key in ("quantization_config", "quantization")):
        raise NotComparable("it is quantised, as its config.json says")
    may_tie = export.config.get("tie_word_embeddings") is not False
    paired = pair_up(expected, export.tensors, may_tie=may_tie, source=origin)
    if not (paired.casts or any(isinstance(each, Merged) for each in expected.values())):
        raise NotComparable(f"it has no tensor in common with {origin.name}")
    result.doubts += [*paired.doubts, *_doubts_on_the_index(export)]
    return paired


def _doubts_on_the_index(export: ModelFolder) -> Iterator[str]:
    """A loader opens only the shards that the index names."""
    for name, file in export.files.items():
        if INDEX.fullmatch(name) and read_json(file):
            listed = {file.parent / shard for shard in (shards_by_tensor(file.name, file) or {}).values()}
            here = [each for _, each in export.tensors if each.file.parent == file.parent]
            loaded = {each.name for each in here if each.file in listed}
            own_kind = (each for each in here if each.file.suffix in {shard.suffix for shard in listed})
            if loaded and (left := sorted({each.name for each in own_kind} - loaded)):
                yield f"{quote(name)} names no shard that holds {some(left)}"


def _note_what_is_left(kept: Kept, changed: Mapping[str, StoredTensor], export: ModelFolder, result: Compared) -> None:
    """`changed` are the base model's tensors that training changed, under the export's names."""
    result.kept = min(kept.along / kept.whole, 1.0) if kept.whole else 0.0
    pairs = ((sample_stored(changed[name]), sample_stored(each)) for name, each in export.tensors if name in changed)
    result.kept_in_16_bits = kept_in_16_bits(pairs) or {}


def _doubts_on_the_base(
    weights: Mapping[str, StoredTensor],
    adapter: Mapping[str, StoredTensor],
    config: Mapping[str, Any],
    path: Path,
    frozen: Sequence[str],
) -> Iterator[str]:
    """The tape's hashes decide. Without them, the adapter's own word on its base can still raise a doubt."""
    if frozen:
        tensors, sizes = [*weights.items(), *adapter.items()], {int(TensorHash.parse(each).size) for each in frozen}
        fused = [(each.name, each) for each in as_fused(weights.values()) if each.size in sizes]
        sizes &= {each.size for _, each in fused}
        experts = {each for each in frozen if int(TensorHash.parse(each).size) in sizes}
        found = _look_in(tensors, [each for each in frozen if each not in experts])
        stacked = _look_in([*fused, *(each for each in tensors if each[1].size in sizes)], list(experts))
        # Only a hash by size can count as replaced. It also differs if the files have a layer that is never loaded.
        if found.different > found.replaced or not (found.same or stacked.same):
            raise Unfaithful(
                f"{path} is not the model that the adapter was trained on: it has {found.same + stacked.same:,} of "
                f"the {len(frozen):,} frozen tensors that the tape records. Merge into that model, and give it as "
                "--base."
            )
        if stacked.different:  # A loader may fuse them in a way that is not known here.
            yield "the experts of --base do not give those that the adapter was trained on"
        elif found.replaced or found.absent:
            yield "--base does not have all of the frozen tensors that the adapter was trained on, in a known layout"
        return
    named = str(config.get("base_model_name_or_path") or "")
    download = re.search(r"models--[^/]*?--([^/]+)/snapshots/", path.absolute().as_posix())
    if named and Path(named).is_dir() and weight_files(Path(named)):
        theirs = by_name(BaseFolder(Path(named)).tensors)
        pairs = [(theirs[name], each) for name, each in weights.items() if name in theirs]
        if any(casts_between(one, other) is None and casts_between(other, one) is None for one, other in pairs):
            yield f"--base has other weights than {quote(named, 120)}, which the adapter names as its base"
    elif named and download and download[1].lower() not in re.split(r"/|--", named.lower()):
        yield f"--base is a download of {quote(download[1])}, and the adapter names {quote(named, 120)} as its base"


def _tied_embedding(weights: Mapping[str, StoredTensor], config: Mapping[str, Any]) -> str | None:
    """The tensor that also serves as the output layer, which such a model's files leave out."""
    has_a_head = re.search("CausalLM|LMHead|ConditionalGeneration", str(config.get("architectures")))
    if not has_a_head or config.get("tie_word_embeddings") is False or any(name.endswith(_HEAD) for name in weights):
        return None
    return min(filter(_EMBEDDING.search, weights), key=len, default=None)


def _changed_config(
    model: Mapping[str, Expected], base: Mapping[str, StoredTensor], export: ModelFolder, *, is_apart: bool
) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    for name in filter(_EMBEDDING.search, base):
        if model[name].shape != base[name].shape:
            changed["vocab_size"] = model[name].shape[0]
    if is_apart:
        # The two were trained apart, unless peft was told to keep them tied. Then one tensor passes for both.
        held = dict(export.tensors)
        if _HEAD in held and any(
            casts_between(held[_HEAD], held[name]) is None for name in filter(_EMBEDDING.search, held)
        ):
            changed["tie_word_embeddings"] = False
    return changed


def _prefix(base: ModelFolder, export: ModelFolder) -> str:
    """A published base may be saved without the name that its class puts before the body, as GPT-2 and BERT are."""
    known = ("transformer.", "model.", f"{base.config.get('model_type')}.")
    before, after = ({name.partition(".")[0] + "." for name, _ in each.tensors} for each in (base, export))
    return next((each for each in known if each in after - before), "")
