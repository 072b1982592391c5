"""What quantization alone costs DistilBERT on SST-2, pruned by magnitude and not retrained.

    python bench/accuracy.py SENTENCES [ZEROS...]

SENTENCES is gzipped text with a sentence, a tab and a label of 0 or 1 on each line.
"""

import copy
import gzip
import sys

import torch
import transformers
from torch import Tensor, nn

import tilewise.torch as twt

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH = 32


def predict(model: nn.Module, batches: list[dict[str, Tensor]]) -> Tensor:
    with torch.inference_mode():
        return torch.cat([model(**batch).logits.argmax(1) for batch in batches])


def main(path: str, *sparsities: str) -> None:
    with gzip.open(path, "rt") as lines:
        rows = sorted((line.rstrip().split("\t") for line in lines), key=lambda row: len(row[0]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    batches = [
        tokenizer([text for text, _ in rows[i : i + BATCH]], padding=True, return_tensors="pt")
        for i in range(0, len(rows), BATCH)
    ]
    labels = torch.tensor([int(label) for _, label in rows])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    model.eval().requires_grad_(False)
    for zeros in sorted(map(float, sparsities or ("0", "0.5"))):
        for layer in model.distilbert.transformer.modules():
            if isinstance(layer, nn.Linear) and zeros:
                sizes = layer.weight.abs()
                layer.weight *= sizes > sizes.flatten().kthvalue(int(zeros * sizes.numel())).values
        exact = predict(model, batches)
        rounded = predict(twt.sparsify(copy.deepcopy(model), quantize="int8"), batches)
        f32, int8 = (float((x == labels).float().mean()) for x in (exact, rounded))
        changed = int((exact != rounded).sum())
        print(f"{zeros:.0%} zeros: f32 {f32:.2%}, int8 {int8:.2%}; {changed} of {len(rows)} change")


if __name__ == "__main__":
    main(*sys.argv[1:])
