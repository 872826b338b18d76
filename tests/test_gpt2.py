"""A real model: distilgpt2's trained weights, and the tokens that Hugging Face transformers generates from them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from prerequisites import missing, need_module

import anfray as af
from examples import gpt2

((PROMPT, CONTINUATION),) = gpt2.CONTINUATIONS.items()

pytestmark = pytest.mark.timeout(500)  # The first run downloads 350 MB.


@pytest.fixture(scope="module")
def tokenizer():
    """Downloads what is not yet cached, and keeps the rest of the module off the network."""
    hub = need_module("huggingface_hub")
    paths = {}
    for name in ("tokenizer.json", "model.safetensors"):
        try:
            cached = hub.try_to_load_from_cache("distilbert/distilgpt2", name)
            paths[name] = cached or hub.hf_hub_download("distilbert/distilgpt2", name)
        except Exception as error:
            missing(f"distilgpt2's files, which `make model` downloads ({type(error).__name__})")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
        patch.setitem(os.environ, "HF_HUB_OFFLINE", "1")
        yield need_module("tokenizers").Tokenizer.from_file(paths["tokenizer.json"]).compile()


def test_generate_compiles_unchanged_and_gives_the_recorded_tokens(tokenizer):
    model, compiled = gpt2.load(), af.jit(gpt2.generate)
    assert not compiled.explain(model, np.array(PROMPT), len(CONTINUATION)).numpy_calls
    tokens = compiled(model, np.array(PROMPT), len(CONTINUATION))
    np.testing.assert_array_equal(tokens, np.array(PROMPT + CONTINUATION), strict=True)
    # Greedy decoding goes on in the same way from a longer prompt, whose length is then a run-time value.
    tokens = compiled(model, np.array(PROMPT + CONTINUATION[:3]), 4)
    np.testing.assert_array_equal(tokens, PROMPT + CONTINUATION[:7])


def test_split_over_two_actors_moves_only_activations(tokenizer):
    script = Path(gpt2.__file__).with_name("gpt2_split.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert tokenizer.decode(list(PROMPT + CONTINUATION)) in done.stdout
    moved = int(re.search(r"([\d,]+) bytes moved for 24 tokens", done.stdout)[1].replace(",", ""))
    activations = (len(PROMPT) + len(CONTINUATION) - 1) * 768 * 4  # Each must reach the second device.
    assert activations <= moved < 1_000_000
