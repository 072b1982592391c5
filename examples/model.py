"""A Hugging Face model, pruned by magnitude, before and after tilewise. It needs `transformers`.

This measures speed, memory and the difference in outputs. It says nothing of the pruned model's
accuracy, which takes fine-tuning to recover.
"""

import argparse
import copy
import time

import torch
import transformers

import tilewise.torch
from timing import compare, heap_bytes, prune_by_magnitude

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="google-bert/bert-base-uncased")
parser.add_argument("--sparsity", type=float, default=0.9)
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--tokens", type=int, default=128, help="of a model that reads text")
parser.add_argument("--seconds", type=float, default=5)
parser.add_argument("--table", action="store_true", help="print each layer's predicted gain")
options = parser.parse_args()

dense = transformers.AutoModel.from_pretrained(options.model, dtype=torch.float32).eval()
dense.config.use_cache = False
prune_by_magnitude(dense, options.sparsity)
torch.manual_seed(0)
if dense.main_input_name == "pixel_values":
    side = getattr(dense.config, "image_size", 224)
    x = torch.randn(options.batch, dense.config.num_channels, side, side)
elif dense.main_input_name == "input_ids" and not dense.config.is_encoder_decoder:
    x = torch.randint(dense.config.vocab_size, (options.batch, options.tokens))
else:
    parser.error(f"{options.model} is no encoder or decoder of text or images")

start = heap_bytes()
sparse = copy.deepcopy(dense)
before = heap_bytes() - start
tilewise.torch.sparsify(sparse, verbose=options.table)
with torch.inference_mode():
    sparse(x)
    print(f"memory: PyTorch {before / 1e6:.0f} MB, tilewise {(heap_bytes() - start) / 1e6:.0f} MB")
    compare("sparsify", lambda: dense(x), lambda: sparse(x), options.seconds)
    start, compiled = time.perf_counter(), torch.compile(sparse, backend="tilewise")
    result, seconds, expected = compiled(x)[0], time.perf_counter() - start, dense(x)[0]
    compare(f"compiled in {seconds:.1f} s", lambda: dense(x), lambda: compiled(x), options.seconds)
print(f"relative difference in outputs: {(result - expected).norm() / expected.norm():.1e}")
