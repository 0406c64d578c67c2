"""The peers' jobs on models, each in a process of its own: python models.py JOB ARGUMENT... The last line is JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from penjing.core.folder import read_jsonl
from penjing.core.hub import import_bitsandbytes_offline
from penjing.models.hardware import compute_dtype

import_bitsandbytes_offline()
DTYPE = compute_dtype()
"""As Penjing's: bf16 where the hardware has it. Emulated, it would slow a peer unfairly."""
TRAINER = {"bf16": DTYPE.itemsize == 2, "use_cpu": True, "logging_steps": 1, "save_strategy": "no", "report_to": []}


class StepTimes(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())


def trl_lora(model, records, output, steps):
    """Tuned: no fp32 copy, no checkpointing, micro-batches of one. The loss is on the answer alone, as ours is."""
    import datasets
    import peft
    import trl

    pairs = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in read_jsonl(Path(records))]
    arguments = trl.SFTConfig(
        output,
        max_steps=int(steps),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=8,
        gradient_checkpointing=False,
        learning_rate=5e-4,
        max_length=2048,
        **TRAINER,
    )
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    weights, times = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE), StepTimes()
    trainer = trl.SFTTrainer(
        weights, arguments, train_dataset=datasets.Dataset.from_list(pairs), peft_config=lora, callbacks=[times]
    )
    trainer.train()
    seen = [entry["num_tokens"] for entry in trainer.state.log_history if "loss" in entry]
    return (seen[-1] - seen[0]) / (times.ends[-1] - times.ends[0])


def trl_dpo(model, records, output, steps, batch, precompute):
    """Tuned as above. Returns the seconds that its reference and its steps took."""
    import datasets
    import peft
    import trl

    arguments = trl.DPOConfig(
        output,
        max_steps=int(steps),
        per_device_train_batch_size=int(batch),
        gradient_accumulation_steps=8 // int(batch),
        gradient_checkpointing=False,
        precompute_ref_log_probs=precompute == "True",
        max_length=2048,
        **TRAINER,
    )
    pairs = [{key: row[key] for key in ("prompt", "chosen", "rejected")} for row in read_jsonl(Path(records))]
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    weights = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE)
    tokenizer, start = transformers.AutoTokenizer.from_pretrained(model), time.perf_counter()
    data = datasets.Dataset.from_list(pairs)
    trl.DPOTrainer(weights, args=arguments, train_dataset=data, peft_config=lora, processing_class=tokenizer).train()
    return time.perf_counter() - start


def generation(model, records, batch, max_tokens):
    """transformers' `generate`, in batches of prompts of like length. Returns the seconds and the tokens written."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    weights = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE)
    prompts = sorted(read_jsonl(Path(records)), key=lambda messages: len(str(messages)))
    start, written = time.perf_counter(), 0
    for first in range(0, len(prompts), int(batch)):
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
        inputs = tokenizer.apply_chat_template(prompts[first : first + int(batch)], **options)
        output = weights.generate(**inputs, max_new_tokens=int(max_tokens), do_sample=False, repetition_penalty=1.1)
        written += int((output[:, inputs["input_ids"].shape[1] :] != tokenizer.pad_token_id).sum())
    return time.perf_counter() - start, written


def trainer(config, windows, output, steps, rate):
    """AdamW, a warm-up and a cosine fall. Returns the steady seconds a step, and the mean of the last losses."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(config))
    examples = [{"input_ids": ids, "labels": ids} for ids in np.load(windows).astype(np.int64)]
    arguments = transformers.TrainingArguments(
        output,
        max_steps=int(steps),
        per_device_train_batch_size=16,
        learning_rate=float(rate),
        lr_scheduler_type="cosine",
        warmup_steps=max(1, int(steps) // 20),
        adam_beta2=0.95,
        **TRAINER,
    )
    times = StepTimes()
    running = transformers.Trainer(model, arguments, train_dataset=examples, callbacks=[times])
    running.train()
    model.save_pretrained(output)
    losses = [entry["loss"] for entry in running.state.log_history if "loss" in entry]
    return float(np.median(np.diff(times.ends))), float(np.mean(losses[-5:]))


def scoring(model, records):
    """The usual loop: batches of eight in file order, padded, with full logits."""
    tokenizer, weights = (
        transformers.AutoTokenizer.from_pretrained(model),
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE),
    )
    tokenizer.pad_token = tokenizer.eos_token
    texts, start = [row["text"] for row in read_jsonl(Path(records))], time.perf_counter()
    with torch.no_grad():
        for first in range(0, len(texts), 8):
            batch = tokenizer(texts[first : first + 8], padding=True, return_tensors="pt")
            logits = weights(**batch).logits[:, :-1].float()
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), batch["input_ids"][:, 1:].flatten(), reduction="none"
            )
            (losses.view(len(logits), -1) * batch["attention_mask"][:, 1:]).sum(1).tolist()
    return time.perf_counter() - start


def harness(model, task, folder, limit, precision, batch):
    """The harness's own `hf` model, or with a `batch` of 0 ours. Returns the seconds and each item's answer."""
    from lm_eval.models.huggingface import HFLM

    from penjing.evaluate.harness import harness_model, score_tasks
    from penjing.evaluate.tasks import load_tasks, members_of

    tasks = load_tasks(members_of(task, Path(folder))[0], Path(folder), None)
    dtype = compute_dtype(precision)
    scorer = (
        HFLM(model, dtype=dtype, batch_size=int(batch), device="cpu") if int(batch) else harness_model(model, precision)
    )
    scorer.is_cut = lambda *_: False
    start = time.perf_counter()
    items = score_tasks(scorer, tasks, int(limit))[1]
    return time.perf_counter() - start, [item["answer"] for item in items]


if __name__ == "__main__":
    result = {job.__name__: job for job in (trl_lora, trl_dpo, generation, trainer, scoring, harness)}[sys.argv[1]](
        *sys.argv[2:]
    )
    print("\n" + json.dumps(result))
