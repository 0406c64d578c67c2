import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

import penjing
from penjing.core.folder import read_json
from penjing.curation.dataset import open_data
from penjing.models import attention, losses, packing
from penjing.models.attention import use_own_attention
from penjing.models.examples import Example
from penjing.models.load import load_model, load_tokenizer
from penjing.train import loop, lora, plan
from penjing.train.muon import Muon
from penjing.train.objective import Objective, accumulate
from penjing.train.optimizer import Optimizer
from penjing.train.settings import TrainSettings
from penjing.train.shards import Shard, write_tokens

EXACT = {"train.precision": "fp32", "train.batch": 5}
RECORDS = [(f"第{n}个问题是什么？", f"这是第{n}个回答。" * (1 + n % 3)) for n in range(12)]


def answer(tokens, seed):
    return Example(np.random.default_rng(seed).integers(300, size=tokens + 5), np.arange(tokens + 5) >= 5)


def step(model, examples, micro_tokens, **options):
    chosen = plan.Plan(torch.float32, micro_tokens, **options)
    return accumulate(Objective(model, chosen), examples, chosen)


def weights(folder):
    return load_file(next(folder.glob("*.safetensors")))


def test_gradients_do_not_depend_on_how_a_step_is_cut_and_equal_transformers_own(tiny, monkeypatch):
    model, examples = load_model(str(tiny), torch.float32), [answer(2, 0), answer(200, 1), answer(2, 0), answer(9, 1)]
    examples[3].ids[10:] += 1  # It parts from the second midway, and the third is a copy of the first.
    monkeypatch.setitem(losses._LOGITS_AT_ONCE, "cpu", 1)
    for cut in (losses.micro_batches, packing.packed_batches):
        assert (len(cut(examples, 1)), len(cut(examples, 10**5))) == (4, 1)
    gradients, fast = [], load_model(str(tiny), torch.float32)
    use_own_attention(fast)
    for micro_tokens, packed in itertools.product((1, 10**5), (False, True)):
        step(fast, examples, micro_tokens, packed=packed)
        gradients.append([weight.grad for weight in fast.parameters()])
        fast.zero_grad()
    for ids, labelled in examples:
        labels = torch.tensor(np.where(labelled, ids, -100))[None]
        (model(torch.tensor(ids)[None], labels=labels).loss * labelled.sum() / 213).backward()
    for found in gradients:
        torch.testing.assert_close(found, [weight.grad for weight in model.parameters()], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("states_of", [losses.labelled_states, packing.packed_states])
def test_a_record_never_sees_the_one_batched_with_it(tiny, states_of):
    use_own_attention(model := load_model(str(tiny), torch.float32))
    assert torch.equal(*(states_of(model, [answer(30, seed), answer(9, 9)])[0][-9:] for seed in (0, 1)))


def test_full_logits_are_never_held(tiny, monkeypatch):
    model, sizes, logits = load_model(str(tiny), torch.float32), [], losses._logits
    model.resize_token_embeddings(150_000, mean_resizing=False)
    monkeypatch.setattr(losses, "_logits", lambda *arguments: sizes.append(len(found := logits(*arguments))) or found)
    step(model, [answer(400, 0)], 1024)
    assert (sum(sizes), max(sizes)) == (400, 64)


@pytest.mark.parametrize(("full", "during", "calls_in_all"), [(False, "accumulate", 7), (True, "step", 6)])
def test_stopped_in_the_second_epoch_and_resumed_equals_unbroken(
    write, tiny, tmp_path, monkeypatch, request, full, during, calls_in_all
):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    owner = Optimizer if during == "step" else loop
    data, work, calls = write(RECORDS), getattr(owner, during), iter(range(99))
    options = {"model": tiny, "steps": 6, "full": full, "settings": EXACT}
    unbroken = penjing.finetune(data, tmp_path / "unbroken", **options)

    def interrupted(*arguments):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return work(*arguments)

    monkeypatch.setattr(owner, during, interrupted)
    with pytest.raises(KeyboardInterrupt):
        penjing.finetune(data, tmp_path / "resumed", **options)
    with pytest.raises(penjing.InputError, match="other data or settings"):
        penjing.finetune(data, tmp_path / "resumed", **options | {"steps": 7})
    assert penjing.finetune(data, tmp_path / "resumed", **options)["curve"] == unbroken["curve"]
    assert next(calls) == calls_in_all
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), atol=0, rtol=0)


@pytest.mark.parametrize(("fsdp", "full"), [(False, False), (True, True)], ids=["ddp", "fsdp"])
def test_two_processes_equal_one(write, tiny, tmp_path, fsdp, full):
    data = write(RECORDS)
    one = penjing.finetune(data, tmp_path / "one", model=tiny, steps=3, full=full, settings=EXACT)
    settings = EXACT | {"train.fsdp": fsdp, "train.checkpoint_seconds": 0}
    line = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    line += ["--nproc-per-node=2", "-m", "penjing", "finetune", data, "-o", tmp_path / "two", "--model", tiny]
    line += [f"--set={key}={value}" for key, value in settings.items()] + ["--steps=3"] + ["--full"] * full
    done = subprocess.run(line, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    assert f"{one['loss_before']:.3f} → {one['loss_after']:.3f}" in done.stdout
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=2e-5, rtol=0)


@pytest.mark.parametrize("shape", [(24, 64), (64, 24)])
def test_muon_steps_as_pytorchs_does(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(shape, requires_grad=True) for _ in range(2))
    optimizers = Muon([ours], torch.float32), torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_a_cpu_without_bf16_computes_nothing_in_it(write, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    seen = set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            seen.add(getattr(result := function(*arguments, **options or {}), "dtype", None))
            return result

    with Watch():
        penjing.finetune(write(RECORDS), tmp_path / "m", model=tiny, steps=1, full=True)
    assert torch.float32 in seen
    assert torch.bfloat16 not in seen


def test_a_loss_that_is_not_finite_stops_and_leaves_the_checkpoint(write, tiny, tmp_path, monkeypatch):
    accumulate, factors = loop.accumulate, iter([1, 1, float("nan")])
    monkeypatch.setattr(loop, "accumulate", lambda *arguments: accumulate(*arguments) * next(factors))
    with pytest.raises(penjing.PenjingError, match="not finite at step 3"):
        penjing.finetune(write(RECORDS), tmp_path / "m", model=tiny, steps=5, settings={"train.checkpoint_seconds": 0})
    assert len(read_json(next(tmp_path.glob("m/checkpoints/last-*/progress.json")))["progress"]["losses"]) == 2


def test_short_memory_brings_recomputation_and_then_a_refusal(write, tiny, tmp_path, monkeypatch):
    data, options = write([("问题" * 100, "回答" * 100), *RECORDS]), {"model": tiny, "steps": 2, "settings": EXACT}
    roomy = penjing.finetune(data, tmp_path / "a", **options)
    make_plan, plans = plan.make_plan, []
    monkeypatch.setattr(
        "penjing.train.run.make_plan", lambda *arguments: plans.append(make_plan(*arguments)) or plans[-1]
    )
    monkeypatch.setattr(plan, "free_bytes", lambda: 8e6)
    assert penjing.finetune(data, tmp_path / "b", **options)["loss_after"] == pytest.approx(
        roomy["loss_after"], abs=1e-3
    )
    assert plans[0].recompute
    monkeypatch.setattr(plan, "free_bytes", lambda: 1e6)
    with pytest.raises(penjing.InputError, match=r"needs about .* Use a smaller model"):
        penjing.finetune(data, tmp_path / "c", **options)


def test_prompts_longer_than_the_context_are_counted_and_no_labels_is_an_error(write, tiny, tmp_path):
    long, options = ("问" * 99, "答案在这里"), {"model": tiny, "steps": 1, "settings": {"train.context": 60}}
    assert penjing.finetune(write([long, *RECORDS]), tmp_path / "a", **options)["too_long"] == 1
    with pytest.raises(penjing.InputError, match="No training record has an answer"):
        penjing.finetune(write([long]), tmp_path / "b", **options)


def test_referral_examples_are_counted_and_can_be_turned_off(sample, tiny, tmp_path):
    counts = [
        penjing.finetune(sample.folder, tmp_path / str(on), model=tiny, steps=1, settings={"referrals": on})
        for on in (True, False)
    ]
    assert counts[0]["examples"] - counts[1]["examples"] == counts[0]["referral_examples"] >= 12


def test_a_lone_document_holds_out_its_end_and_a_base_is_never_overwritten(write, tiny, tmp_path):
    train, valid = open_data(write("The start. " * 19 + "The finish.", "book.txt")).split()
    assert ("finish" in train[0]["text"], valid[0]["text"]) == (False, "The finish.")
    penjing.finetune(data := write(RECORDS), tmp_path / "adapter", model=tiny, steps=1)
    with pytest.raises(penjing.InputError, match="starts from"):
        penjing.finetune(data, tiny, model=tmp_path / "adapter")


def test_shards_discard_no_token(tiny, tmp_path):
    tokenizer, texts = load_tokenizer(str(tiny)), ["第一篇文章。" * 7, "The second one. " * 5]
    write_tokens([{"text": text} for text in texts], tokenizer, tmp_path / "tokens")
    predicted = [
        token
        for window in Shard(tmp_path / "tokens", tokenizer, 16).spread(99)
        for token in window.ids[window.labelled].tolist()
    ]
    assert tokenizer.decode(predicted) == tokenizer.eos_token.join(texts)


@pytest.mark.parametrize("command", [penjing.finetune, penjing.pretrain])
def test_a_finished_model_is_kept_unless_the_run_is_the_same_or_extends_it(command, write, tiny, tmp_path):
    data, folder, options = write(RECORDS), tmp_path / "m", {"model": tiny, "settings": EXACT | {"train.context": 64}}
    first, saved = command(data, folder, steps=4, **options), weights(folder)
    for other_data, steps in ((write(RECORDS[1:]), 4), (data, 2)):
        with pytest.raises(penjing.InputError, match="holds a finished model"):
            command(other_data, folder, steps=steps, **options)
    assert command(data, folder, steps=4, **options).loss_after == first.loss_after
    torch.testing.assert_close(weights(folder), saved, atol=0, rtol=0)
    longer = command(data, folder, steps=5, **options)
    assert (longer.curve[:4], longer.loss_before) == (first.curve, first.loss_before)
    assert longer.loss_after < first.loss_after


def test_sigterm_saves_a_checkpoint_and_a_damaged_one_is_named(write, tiny, tmp_path, monkeypatch, capsys):
    data, options = write(RECORDS), {"model": tiny, "steps": 3}
    with monkeypatch.context() as patched:
        patched.setattr(loop, "accumulate", lambda *given: signal.raise_signal(signal.SIGTERM) or accumulate(*given))
        with pytest.raises(SystemExit, match="143"):
            penjing.finetune(data, tmp_path / "m", **options)
    (shard,) = tmp_path.glob("m/checkpoints/last-*/*.distcp")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-900] + b"x" + whole[-899:])
    with pytest.raises(penjing.InputError, match="this checkpoint is damaged"):
        penjing.finetune(data, tmp_path / "m", **options)
    shard.write_bytes(whole)
    assert penjing.finetune(data, tmp_path / "m", **options).steps == 3
    assert "Carrying on from step 1" in capsys.readouterr().err


def flash_on_a_cpu(query, key, value, query_starts, key_starts, longest_query, longest_key, scale, window_size):
    """What flash attention documents: each sequence alone, with the causal mask aligned to its last key."""
    outputs = []
    for rows, columns in zip(*(itertools.pairwise(own.tolist()) for own in (query_starts, key_starts)), strict=True):
        parts = query[slice(*rows)], key[slice(*columns)], value[slice(*columns)]
        mask = causal_lower_right(len(parts[0]), len(parts[1]))
        attended = scaled_dot_product_attention(*(part.transpose(0, 1)[None] for part in parts), mask, scale=scale)
        outputs.append(attended[0].transpose(0, 1))
    return torch.cat(outputs)


def test_the_gpu_path_has_fixed_shapes_and_equal_gradients(tiny, monkeypatch):
    plain, fast = (load_model(str(tiny), torch.float32) for _ in range(2))
    examples, shapes = [answer(40, 1), answer(9, 1), answer(100, 2), answer(7, 3), answer(70, 4)], set()
    examples[1].ids[10:] += 1
    use_own_attention(fast)
    monkeypatch.setattr(packing, "has_flash", lambda dtype: True)
    monkeypatch.setattr(
        attention.varlen,
        "varlen_attn",
        lambda *given, **named: shapes.add(len(given[0])) or flash_on_a_cpu(*given, **named),
    )
    graphs = []
    torch.compiler.reset()
    for layer in fast.model.layers:
        layer.compile(dynamic=False, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    torch.testing.assert_close(step(fast, examples, 128, packed=True, round_to=128), step(plain, examples, 128))
    gradients = [[weight.grad for weight in model.parameters()] for model in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    compiled = len(graphs)
    step(fast, [answer(33, 5), answer(21, 6), answer(50, 7)], 128, packed=True, round_to=128)
    assert (shapes, len(graphs)) == ({128}, compiled)


def test_reading_the_loss_seldom_and_a_failed_compilation_change_nothing(write, tiny, tmp_path, monkeypatch, capsys):
    data, options, make_plan = write(RECORDS), {"model": tiny, "steps": 7}, plan.make_plan
    usual = penjing.finetune(data, tmp_path / "a", **options, settings=EXACT)
    monkeypatch.setattr("penjing.train.run.make_plan", lambda *given: make_plan(*given)._replace(read_every=3))
    compile_layer = torch.nn.Module.compile
    monkeypatch.setattr(torch.nn.Module, "compile", lambda layer, **_: compile_layer(layer, backend=lambda *_: 1 / 0))
    torch.compiler.reset()
    other = penjing.finetune(data, tmp_path / "b", **options, settings=EXACT | {"train.compile": True})
    assert "Compiling failed" in capsys.readouterr().err
    assert [loss for _, loss in other.curve] == pytest.approx([loss for _, loss in usual.curve], abs=1e-3)
    assert not other.compiled


def test_fp16_learns_as_fp32_does(write, tiny, tmp_path):
    full, half = (
        penjing.finetune(write(RECORDS), tmp_path / name, model=tiny, steps=4, settings={"train.precision": name})
        for name in ("fp32", "fp16")
    )
    assert half.loss_after == pytest.approx(full.loss_after, abs=0.02)
    assert half.loss_after < half.loss_before - 0.05


def test_free_memory_is_the_containers(write, tmp_path, monkeypatch):
    for name, text in {"max": "1000\n", "current": "700\n", "stat": "anon 600\ninactive_file 100\n"}.items():
        write(text, f"memory.{name}")
    monkeypatch.setattr("penjing.models.hardware._CGROUP", tmp_path)
    assert plan.free_bytes() == 400


def test_peft_still_takes_our_lora_layer(tiny):
    model = load_model(str(tiny), torch.float32)
    lora.add_lora(model, str(tiny), TrainSettings(lora_rank=4))
    assert isinstance(model.model.layers[0].mlp.up_proj, lora._FusedLinear)
