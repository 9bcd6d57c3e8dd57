"""A LoRA that peft trained and merged, from the tape to the signed model."""

from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from transformers import LlamaConfig, LlamaForCausalLM

from rl_gate_tape import Recorder
from support.command import rl_gate
from support.signing import sign, verify

TOKENS = torch.arange(16).reshape(2, 8)


def train_an_adapter():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=2)).save_pretrained("base")
    model = get_peft_model(
        LlamaForCausalLM.from_pretrained("base"), LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
    )
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.05)
    with Recorder("run.jsonl", group_size=2) as tape:
        tape.publish(0, weights=get_peft_model_state_dict(model))
        for step in range(4):
            with tape.round(step) as current:
                current.add_group([0.0, 1.0], successes=[False, True], task_id=f"task-{step}")
            optimizer.zero_grad()
            model(TOKENS, labels=TOKENS).loss.backward()
            optimizer.step()
            tape.publish(step + 1, weights=get_peft_model_state_dict(model))
        model.save_pretrained("adapter")
        tape.checkpoint("adapter")
    return model


def test_the_merged_model_is_promoted_and_loads_as_the_adapter_behaves():
    adapter = train_an_adapter()
    merged = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained("base"), "adapter").merge_and_unload()
    merged.save_pretrained("out", max_shard_size="8KB")
    assert sign().code == 1

    assert rl_gate("export-of", "run.jsonl", "--checkpoint", "adapter", "--export", "out").code == 0
    done = sign("--adapter-before", "base")
    assert done.code == 0 and "an export of adapter" in done.out
    assert verify("--strict").code == 0
    assert torch.allclose(LlamaForCausalLM.from_pretrained("out")(TOKENS).logits, adapter(TOKENS).logits, atol=1e-5)

    min(Path("out").glob("model-0*.safetensors")).unlink()
    assert verify().code == 1
    done = rl_gate("export-of", "run.jsonl", "--checkpoint", "adapter", "--export", "out")
    assert done.code == 2 and "a part of the model is missing" in done.err


def test_a_merge_that_forgot_the_adapter_fails_against_the_base_model():
    train_an_adapter()
    LlamaForCausalLM.from_pretrained("base").save_pretrained("out")
    assert rl_gate("export-of", "run.jsonl", "--checkpoint", "adapter", "--export", "out").code == 0
    done = sign("--adapter-before", "base")
    assert done.code == 1 and "the weights did not change" in done.out
