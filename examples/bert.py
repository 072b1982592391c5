"""BERT with its linear layers pruned by magnitude, run dense and sparse. It needs `transformers`.

This measures speed, and checks that the outputs are equal. It says nothing of the pruned model's
accuracy, which takes fine-tuning to recover.
"""

import argparse
import copy

import torch
import transformers

import tilewise.torch
from timing import compare, prune_by_magnitude

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google-bert/bert-base-uncased")
parser.add_argument("--sparsity", type=float, default=0.9)
parser.add_argument("--tokens", type=int, default=128)
parser.add_argument("--seconds", type=float, default=5)
parser.add_argument("--table", action="store_true", help="print each layer's predicted gain")
options = parser.parse_args()

dense = transformers.AutoModel.from_pretrained(options.model, dtype=torch.float32).eval()
prune_by_magnitude(dense, options.sparsity)
sparse = tilewise.torch.sparsify(copy.deepcopy(dense), verbose=options.table)

torch.manual_seed(0)
tokens = torch.randint(dense.config.vocab_size, (1, options.tokens))
with torch.inference_mode():
    torch.testing.assert_close(sparse(tokens)[0], dense(tokens)[0], rtol=1e-3, atol=1e-3)
    compare("equal outputs", lambda: dense(tokens), lambda: sparse(tokens), options.seconds)
