"""Decoders as the model builder of onnxruntime-genai and Optimum write them.

`python -m benchmarks.decoders [NAME...]` builds them into the cache of real models and prints their
folders. Those of `_CONFIGS` have seeded random weights and a tokenizer of single bytes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.real_models import cache_folder

_BUILDER = "onnxruntime-genai==0.18.0"
_TINY = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    # With the usual 0.02, so small a model attends evenly, and a wrong position hardly shows.
    "initializer_range": 0.125,
}
_WINDOWED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 4.0,
        "beta_fast": 4.0,
        "beta_slow": 1.0,
        "original_max_position_embeddings": 64,
    },
}
_CONFIGS = {
    "llama": ("llama", _TINY),
    "gemma": ("gemma2", _TINY | _WINDOWED | {"query_pre_attn_scalar": 16}),
    "experts": ("gpt_oss", _TINY | _WINDOWED | _EXPERTS),
    "llama-1b": (
        "llama",
        {
            "vocab_size": 32000,
            "hidden_size": 2048,
            "intermediate_size": 5632,
            "num_hidden_layers": 22,
            "num_attention_heads": 32,
            "num_key_value_heads": 4,
            "max_position_embeddings": 2048,
        },
    ),
}
_PRECISIONS = {"float32": "fp32", "int4": "int4"}
_SPECIAL = {"pad": "<pad>", "bos": "<s>", "eos": "</s>"}
TINY = tuple(f"{name}-{kind}" for name in ("llama", "gemma", "experts") for kind in _PRECISIONS)
_OPTIMUM = ("optimum-onnx==0.1.0", "optimum==2.1.0", "transformers==4.57.6")
_OPTIMUM_NEEDS = (
    "huggingface-hub==0.36.0",
    "tokenizers==0.22.1",
    "requests",
    "urllib3",
    "certifi",
    "idna",
    "charset-normalizer",
)
EXPORTED = {
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "t5-small": ("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
_TRAINED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
NAMES = (*TINY, *EXPORTED, "smollm2-float32", "smollm2-int4", "llama-1b-int4")


def build(name: str) -> Path:
    """The folder of one of `NAMES`. The largest takes some minutes and 10 GB of memory to build."""
    if name not in NAMES:
        raise ValueError(f"there is no decoder {name!r}. They are: {', '.join(NAMES)}.")
    folder = cache_folder() / "decoders" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as stage:
            (_export if name in EXPORTED else _build)(name, Path(stage))
            _move_whole(Path(stage, "built"), folder)
    return folder


def _build(name: str, stage: Path) -> None:
    family, precision = name.rsplit("-", 1)
    if family in _TRAINED:
        from huggingface_hub import snapshot_download

        source = snapshot_download(_TRAINED[family], allow_patterns=["*.json", "model.safetensors"])
    else:
        _save_checkpoint(family, source := stage / "source")
    script = _installed(_BUILDER) / "onnxruntime_genai" / "models" / "builder.py"
    options = ["-i", source, "-o", stage / "built", "-c", stage / "cache", "-e", "cpu"]
    _run([sys.executable, script, *options, "-p", _PRECISIONS[precision]])


def _export(name: str, stage: Path) -> None:
    source, task = EXPORTED[name]
    # Its own comparison of the outputs would only take time.
    call = f"main_export({source!r}, {str(stage / 'built')!r}, {task!r}, do_validation=False)"
    script = f"from optimum.exporters.onnx import main_export; {call}"
    _run([sys.executable, "-c", script], PYTHONPATH=str(_installed(*_OPTIMUM, *_OPTIMUM_NEEDS)))


def _installed(*packages: str) -> Path:
    """In a folder apart, so that they change nothing in this environment."""
    folder = cache_folder() / "decoders" / packages[0].replace("==", "-")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as stage:
            options = "--no-deps", "--only-binary=:all:", "--target", Path(stage, "new")
            _run([sys.executable, "-m", "pip", "install", *options, *packages])
            _move_whole(Path(stage, "new"), folder)
    return folder


def _run(command: list, **variables: str) -> None:
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")


def _move_whole(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError:
        if not target.exists():  # Another process may have been quicker.
            raise


def _save_checkpoint(family: str, folder: Path) -> None:
    import torch
    import transformers

    tokenizer = _byte_tokenizer()
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in _SPECIAL}
    kind, sizes = _CONFIGS[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **ids)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Biases and the weights of norms start as one constant, which would hide defects.
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter += 0.1 * torch.randn_like(parameter)
        weights = _in_four_bits(model) | model.state_dict()
    model.save_pretrained(folder, state_dict=weights)
    tokenizer.save_pretrained(folder)


def _in_four_bits(model) -> dict:
    """Draws any experts' weights again as MXFP4, from which alone the builder quantises them."""
    import torch

    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values, packed = torch.cat([sizes, -sizes]), {}
    for name, parameter in model.named_parameters():
        if ".experts." in name and parameter.ndim == 3:
            experts, inputs, outputs = parameter.shape
            codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
            exponents = torch.randint(-5, -3, codes.shape[:3])
            parameter.copy_((values[codes] * 2.0 ** exponents[..., None]).flatten(2).mT)
            packed[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
            packed[f"{name}_scales"] = (exponents + 127).to(torch.uint8)
    return packed


def _byte_tokenizer():
    import tokenizers
    import transformers

    words = [*_SPECIAL.values(), *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = {f"{role}_token": word for role, word in _SPECIAL.items()}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or TINY:
        print(build(wanted))
