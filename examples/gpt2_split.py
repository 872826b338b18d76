"""GPT-2 with its layers split over two device actors. Weights and caches stay put, and only activations move.

python examples/gpt2_split.py ["A prompt"]
"""

import sys

import numpy as np
from gpt2 import END_OF_TEXT, blocks, layer_norm, load, new_cache
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import anfray as af

COUNT = 24


@af.jit
def generate(model, stages, prompt, count):
    """As `gpt2.generate`, but the layers of `stages[i]` run on CPU:i. The embeddings lie on CPU:0."""
    tokens = np.zeros(len(prompt) + count, dtype=np.int64)
    tokens[: len(prompt)] = prompt
    # An array that is written has one home, so each stage makes a cache of its own.
    caches = []
    for i, layers in enumerate(stages):
        with af.on("CPU", i):
            caches.append(new_cache(layers, len(tokens), model["wte"].shape[1]))
    position = 0
    while position + 1 < len(tokens):
        x = model["wte"][tokens[position]] + model["wpe"][position]
        for i, layers in enumerate(stages):
            with af.on("CPU", i):
                x = blocks(x, layers, caches[i], position)
        position += 1
        if position >= len(prompt):
            tokens[position] = np.argmax(model["wte"] @ layer_norm(x, *model["ln_f"]))
            if tokens[position] == END_OF_TEXT:
                break
    return tokens[: position + 1]


def main(text="In the middle of the night, the ship"):
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json")).compile()
    prompt = np.array(tokenizer.encode(text).ids)
    model = load()
    layers = model.pop("layers")
    with af.Runtime(["CPU", "CPU"]) as rt:
        model = rt.put(model, "CPU:0")
        stages = (rt.put(layers[:3], "CPU:0"), rt.put(layers[3:], "CPU:1"))
        before = rt.stats()["bytes_moved"]
        tokens = generate(model, stages, prompt, COUNT)
        moved = rt.stats()["bytes_moved"] - before
    print(tokenizer.decode(tokens.tolist()))
    print(f"\n{moved:,} bytes moved for {len(tokens) - len(prompt)} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:2])
